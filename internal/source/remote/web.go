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
	transport *transport
	base      *url.URL  // with its final slash, and with the user and the query that every request carries
	token     *token    // nil but for the hub
	opened    time.Time // the date of files that have none
	refusal   func(*http.Response) error
	// given is the user's own address, whose spelling a signature may cover.
	given     *url.URL
	givenName string
}

func locateWeb(address string, traffic *Traffic) (Site, string, error) {
	given, err := url.Parse(address)
	if err != nil || given.Host == "" {
		return nil, "", errors.New("not a valid address; write it as https://[user:password@]host[:port]/path, with special characters percent-encoded")
	}
	name := given.Path[strings.LastIndexByte(given.Path, '/')+1:]
	base := *given
	base.Path, base.RawPath, base.Fragment = cmp.Or(strings.TrimSuffix(given.Path, name), "/"), "", ""
	return &web{transport: newTransport(traffic), base: &base, opened: time.Now(), refusal: refusal, given: given, givenName: name}, name, nil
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
	above, base := *w, *w.base
	base.Path, name = splitFolder(base.Path)
	above.base, above.given, base.RawPath = &base, nil, ""
	return &above, name
}

func (w *web) List(context.Context, string) (_, _ []string, _ error) {
	return nil, nil, errors.ErrUnsupported
}

// send follows redirects, until isLast, which may be nil, holds for one.
func (w *web) send(ctx context.Context, method string, address *url.URL, byteRange string, isLast func(*http.Response) bool) (*http.Response, error) {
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
		return w.transport.follow(request, "", isLast)
	}
	sent := *w.token.text.Load()
	response, err := w.transport.follow(request, sent, isLast)
	// To a token that may not see it, the hub calls a private repository missing.
	if err == nil && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, response.StatusCode) {
		if now := w.token.read(); now != sent {
			discard(response)
			return w.transport.follow(request, now, isLast)
		}
	}
	return response, err
}

// describe asks for an object's headers. It returns a redirect only if isLast holds for that.
//
// HEAD is believed only if it tells all. Many servers answer it badly, and an address that is signed for GET refuses it.
func (w *web) describe(ctx context.Context, address *url.URL, isLast func(*http.Response) bool) (*http.Response, error) {
	tryHead := true
	return retry(ctx, func(ctx context.Context) (*http.Response, error) {
		var head *http.Response
		if tryHead {
			var err error
			if head, err = w.send(ctx, http.MethodHead, address, "", isLast); err != nil {
				tryHead = false
				return nil, err
			}
			discard(head)
			switch code := head.StatusCode; {
			case code/100 == 3 && isLast != nil && isLast(head), tellsSize(head) && head.Header.Get("ETag") != "":
				return head, nil
			case code == http.StatusTooManyRequests, (code == http.StatusNotFound || code == http.StatusGone) && address != w.given,
				code >= 500 && askedWait(head.Header) > 0:
				return nil, w.refusal(head)
			}
		}
		response, err := w.send(ctx, http.MethodGet, address, "bytes=0-0", nil)
		if err != nil {
			return nil, err
		}
		discard(response)
		switch v, _, _ := versionOf(response); {
		case response.StatusCode/100 != 2 && response.StatusCode != http.StatusRequestedRangeNotSatisfiable:
			return nil, w.refusal(response)
		case v.size >= 0:
			return response, nil
		case head != nil && tellsSize(head):
			return head, nil
		}
		return nil, errNoRanges
	})
}

func tellsSize(head *http.Response) bool {
	return head.StatusCode == http.StatusOK && head.ContentLength > 0 && !isEncoded(head)
}

// linkOf returns how many redirects there are on the way to a described object, and where they lead, if that is good for any range.
func linkOf(described *http.Response) (hops int, link *url.URL) {
	hops = len(answersUpTo(described)) - 1 //nolint:bodyclose // only headers are looked at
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

// lastModified returns the zero time if the server tells none.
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
	// A tag tells versions of one object apart, and who asks, the query and a redirect all have a say in which that is.
	target := response.Request.URL.Path
	if redirected := response.Request; redirected.Response != nil && response.Header.Get("ETag") == "" { // a date tells too little
		target = Redact(redirected.URL.String()) + "?" + unsigned(redirected.URL.RawQuery)
	}
	identity := fmt.Sprintf("http(%q,%q,%q,%q,%q,%d)", Redact(address.String()), address.User.Username(), unsigned(address.RawQuery),
		target, cmp.Or(pinned.tag+pinned.weakDate, rand.Text()), pinned.size)
	r := &webReader{web: w, origin: address, links: newLinks(linkOf(response)), pinned: pinned}
	return &Object{Size: pinned.size, ModTime: cmp.Or(lastModified(response), w.opened), Identity: identity, open: r.open}, nil
}
