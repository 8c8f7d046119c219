package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"

	"tensorfs/internal/parse/fault"
)

var errReplaced = fault.Changed("the object was replaced or deleted while in use; mount or open it again")

// web is a folder on a web server.
type web struct {
	transport *transport
	base      *url.URL // with its final slash, and with the user and the query that every request carries
	token     string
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
	return &web{newTransport(traffic), &base, "", refusal, given, name}, name, nil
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

func (w *web) send(ctx context.Context, method string, address *url.URL, byteRange string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return nil, withoutAddress(err)
	}
	request.Header.Set("User-Agent", "tensorfs")
	request.Header.Set("Accept-Encoding", "identity")
	if byteRange != "" {
		request.Header.Set("Range", byteRange)
	}
	if w.token != "" && sameHost(address, w.base) {
		request.Header.Set("Authorization", "Bearer "+w.token)
	}
	response, err := (&http.Client{Transport: w.transport, CheckRedirect: checkRedirect}).Do(request)
	if err != nil {
		return nil, w.transport.explain(err)
	}
	return response, nil
}

// version is what an answer says of the whole object.
type version struct {
	size int64
	tag  string // its ETag or else its date; "" if the server gives neither
	// A weak ETag may outlast a change, so the date counts too.
	weakDate  string
	immutable bool // the address itself names the version
}

func versionOf(response *http.Response) (v version, start int64) {
	tag, weak := strings.CutPrefix(response.Header.Get("ETag"), "W/")
	date := response.Header.Get("Last-Modified")
	if v = (version{size: response.ContentLength, tag: cmp.Or(tag, date)}); weak {
		v.weakDate = date
	}
	byteRange := response.Header.Get("Content-Range")
	var last int64
	switch response.StatusCode {
	case http.StatusPartialContent:
		if _, err := fmt.Sscanf(byteRange, "bytes %d-%d/%d", &start, &last, &v.size); err != nil {
			v.size = -1
		}
	case http.StatusRequestedRangeNotSatisfiable: // of its first byte
		v.size = 0
	}
	return v, start
}

var errNoRanges = fault.Unsupported("the server does not serve byte ranges; download the model, or put it on a server that does")

// describe asks for an object's headers.
func (w *web) describe(ctx context.Context, address *url.URL) (*http.Response, error) {
	return retry(ctx, func(ctx context.Context) (*http.Response, error) {
		response, err := w.send(ctx, http.MethodHead, address, "")
		if err != nil {
			return nil, err
		}
		response.Body.Close()
		if response.StatusCode == http.StatusOK && response.ContentLength >= 0 {
			return response, nil
		}
		if err := w.refusal(response); errors.Is(err, fs.ErrNotExist) && address != w.given || errors.As(err, &transient{}) {
			return nil, err
		}
		// An address that is signed or routed for GET refuses HEAD.
		if response, err = w.send(ctx, http.MethodGet, address, "bytes=0-0"); err != nil {
			return nil, err
		}
		response.Body.Close()
		if response.StatusCode/100 != 2 && response.StatusCode != http.StatusRequestedRangeNotSatisfiable {
			return nil, w.refusal(response)
		}
		if v, _ := versionOf(response); v.size < 0 {
			return nil, errNoRanges
		}
		return response, nil
	})
}

func (w *web) Stat(ctx context.Context, path string) (*Object, error) {
	address := w.url(path)
	response, err := w.describe(ctx, address) //nolint:bodyclose // describe has closed it
	if err != nil {
		return nil, err
	}
	pinned, _ := versionOf(response)
	return w.object(address, response, pinned, cmp.Or(pinned.tag+pinned.weakDate, rand.Text())), nil
}

// object reads from address for as long as it gives the pinned version. mark tells that version in the cache.
func (w *web) object(address *url.URL, described *http.Response, pinned version, mark string) *Object {
	modified, _ := http.ParseTime(described.Header.Get("Last-Modified"))
	// A query may say which object is meant. Only its signature changes while the object stays.
	query := address.Query()
	maps.DeleteFunc(query, func(key string, _ []string) bool { return signatureKey.MatchString(key) })
	where := Redact(address.String()) + "?" + query.Encode()
	r := &webReader{web: w, origin: address, pinned: pinned}
	return &Object{Size: pinned.size, ModTime: modified, Identity: fmt.Sprintf("web(%q,%q,%d)", where, mark, pinned.size), open: r.open}
}

var signatureKey = regexp.MustCompile(`^(?i:x-amz-.*|x-goog-.*|expires|signature|policy|key-pair-id|awsaccesskeyid|sig|se|st)$`)

type webReader struct {
	*web
	origin *url.URL
	pinned version
	tag    atomic.Pointer[string]  // of the first range, which pins what the headers alone left open
	target atomic.Pointer[url.URL] // where origin last redirected to, which saves a round trip until it expires
}

func (r *webReader) open(ctx context.Context, offset, length int64) (io.ReadCloser, error) {
	target := r.target.Load()
	response, err := r.send(ctx, http.MethodGet, cmp.Or(target, r.origin), fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	if err == nil {
		if err = r.check(response, offset, length); err != nil {
			response.Body.Close()
		}
	}
	if err != nil && target != nil {
		r.target.CompareAndSwap(target, nil)
		if !errors.As(err, &transient{}) {
			return nil, transient{error: err} // origin has the last word
		}
	}
	if err != nil {
		return nil, err
	}
	if response.Request.Response != nil {
		r.target.Store(response.Request.URL)
	}
	return response.Body, nil
}

func (r *webReader) isPinned(got version) bool {
	if r.pinned.immutable {
		return true
	}
	r.tag.CompareAndSwap(nil, &got.tag)
	return got.tag == *r.tag.Load() && (r.pinned.tag == "" || got.tag == r.pinned.tag) &&
		(got.weakDate == "" || r.pinned.weakDate == "" || got.weakDate == r.pinned.weakDate)
}

func (r *webReader) check(response *http.Response, offset, length int64) error {
	got, start := versionOf(response)
	switch code := response.StatusCode; {
	case code == http.StatusNotFound || code == http.StatusGone || code == http.StatusRequestedRangeNotSatisfiable:
		return errReplaced
	case code/100 != 2 && response.Request.Response != nil && code/100 == 4: // a fresh signature can be late too
		return transient{error: refusal(response)}
	case code/100 != 2:
		return r.refusal(response)
	case got.size >= 0 && got.size != r.pinned.size || !r.isPinned(got):
		return errReplaced
	case code != http.StatusPartialContent && length != r.pinned.size:
		return errNoRanges
	case got.size < 0 && code == http.StatusPartialContent || start != offset || cmp.Or(response.Header.Get("Content-Encoding"), "identity") != "identity":
		return errors.New("the server answers with other bytes than were asked for")
	}
	return nil
}
