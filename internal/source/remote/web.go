package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// web is a folder on a web server.
type web struct {
	transport   *transport
	base        *url.URL  // with its final slash, and with the user and the query that every request carries
	token       *token    // nil except for the hub
	opened      time.Time // the date of files that have none
	statusError func(*http.Response) error
	// given is the user's own address, which is sent exactly as written, since a signature may cover that.
	given     *url.URL
	givenName string
}

func locateWeb(address string, traffic *Traffic) (Site, string, error) {
	given, err := url.Parse(address)
	if err != nil || given.Host == "" {
		const form = "https://[user:password@]host[:port]/path, with special characters percent-encoded"
		return nil, "", errors.New("not a valid address; write it as " + form)
	}
	name := given.Path[strings.LastIndexByte(given.Path, '/')+1:]
	base := *given
	base.Path = cmp.Or(strings.TrimSuffix(given.Path, name), "/")
	base.RawPath = ""
	base.Fragment = ""
	site := &web{
		transport: newTransport(traffic), statusError: statusError, opened: time.Now(),
		base: &base, given: given, givenName: name,
	}
	return site, name, nil
}

// url keeps a path as text: its ?, # and % are escaped.
func (w *web) url(path string) *url.URL {
	if w.given != nil && path == w.givenName {
		return w.given
	}
	address := *w.base
	if address.RawPath != "" {
		address.RawPath += (&url.URL{Path: path}).EscapedPath()
	}
	address.Path += path
	return &address
}

func (w *web) Address(path string) string { return Redact(w.url(path).String()) }

func (w *web) Up() (_ Site, name string) {
	base := *w.base
	base.Path, name = splitFolder(base.Path)
	base.RawPath = ""
	above := *w
	above.base = &base
	above.given = nil
	return &above, name
}

func (w *web) List(context.Context, string) (_, _ []string, _ error) {
	return nil, nil, errors.ErrUnsupported
}

// send makes one request and follows its redirects.
// If the hub refuses a token that has since changed, it sends the new.
func (w *web) send(
	ctx context.Context, method string, address *url.URL, byteRange string, stopAt redirectFilter,
) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, withoutAddress(err)
	}
	request.Header.Set("User-Agent", "tensorfs")
	request.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if w.token == nil || !sameHost(address, w.base) {
		return w.transport.follow(request, "", stopAt)
	}
	sent := *w.token.text.Load()
	response, err := w.transport.follow(request, sent, stopAt)
	// To a token that may not see it, the hub calls a private repository missing.
	refusals := []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}
	if err == nil && slices.Contains(refusals, response.StatusCode) {
		if now := w.token.read(); now != sent {
			discard(response)
			return w.transport.follow(request, now, stopAt)
		}
	}
	return response, err
}

// describe asks for an object's headers. It returns a redirect only if stopAt holds for that.
//
// It trusts a HEAD only if that gives both size and ETag, and else asks for the first byte.
// Many servers answer HEAD badly, and an address that is signed for GET refuses it.
func (w *web) describe(ctx context.Context, address *url.URL, stopAt redirectFilter) (*http.Response, error) {
	tryHead := true
	return retry(ctx, func(ctx context.Context) (*http.Response, error) {
		var head *http.Response
		if tryHead {
			var err error
			if head, err = w.send(ctx, http.MethodHead, address, "", stopAt); err != nil {
				tryHead = false
				return nil, err
			}
			discard(head)
			code := head.StatusCode
			isWantedRedirect := code/100 == 3 && stopAt != nil && stopAt(head)
			isBusy := code == http.StatusTooManyRequests || code >= 500 && requestedWait(head.Header) > 0
			isMissing := code == http.StatusNotFound || code == http.StatusGone
			switch {
			case isWantedRedirect || statesSize(head) && head.Header.Get("ETag") != "":
				return head, nil
			case isBusy || isMissing && address != w.given: // only the user's own address gets a second chance
				return nil, w.statusError(head)
			}
		}
		response, err := w.send(ctx, http.MethodGet, address, "bytes=0-0", nil)
		if err != nil {
			return nil, err
		}
		discard(response)
		switch v, _, _ := versionOf(response); {
		case response.StatusCode/100 != 2 && response.StatusCode != http.StatusRequestedRangeNotSatisfiable:
			return nil, w.statusError(response)
		case v.size >= 0:
			return response, nil
		case head != nil && statesSize(head):
			return head, nil
		}
		return nil, errNoRanges
	})
}

func statesSize(head *http.Response) bool {
	return head.StatusCode == http.StatusOK && head.ContentLength > 0 && !isEncoded(head)
}

// linkOf returns how many redirects there are on the way to a described object,
// and where they lead, if that is good for any range.
func linkOf(described *http.Response) (hops int, link *url.URL) {
	hops = len(responseChain(described)) - 1 //nolint:bodyclose // only headers are looked at
	if described.StatusCode/100 == 3 {
		link, _ = described.Location() // without one, the first read asks again
		return hops + 1, link
	}
	if hops > 0 && described.Request.Method == http.MethodHead {
		link = described.Request.URL
	}
	return hops, link
}

func cutWeak(etag string) (tag string, weak bool) { return strings.CutPrefix(etag, "W/") }

// lastModified returns the zero time if the server gives none.
func lastModified(response *http.Response) time.Time {
	modified, _ := http.ParseTime(response.Header.Get("Last-Modified"))
	return modified
}

func (w *web) Stat(ctx context.Context, path string) (*Object, error) {
	address := w.url(path)
	response, err := w.describe(ctx, address, nil) //nolint:bodyclose // describe has closed it
	if err != nil {
		return nil, err
	}
	pinned, _, _ := versionOf(response)
	// A tag only tells versions of one object apart. Which object it is can depend on the user, the query and
	// a redirect. Without an ETag, the redirect's host and query count too, as many objects may share a date.
	target := response.Request.URL.Path
	if redirected := response.Request; redirected.Response != nil && response.Header.Get("ETag") == "" {
		target = Redact(redirected.URL.String()) + "?" + unsigned(redirected.URL.RawQuery)
	}
	tag := cmp.Or(pinned.tag+pinned.weakDate, rand.Text()) // without one, no later open may reuse its blocks
	identity := fmt.Sprintf("http(%q,%q,%q,%q,%q,%d)",
		Redact(address.String()), address.User.Username(), unsigned(address.RawQuery), target, tag, pinned.size)
	r := &webReader{web: w, origin: address, links: newLinks(linkOf(response)), pinned: pinned}
	modified := cmp.Or(lastModified(response), w.opened)
	return &Object{Size: pinned.size, ModTime: modified, Identity: identity, Version: tag, open: r.open}, nil
}
