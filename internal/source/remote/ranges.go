package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"

	"tensorfs/internal/fault"
)

var (
	errReplaced = fault.Changed("the object was replaced or deleted while in use; mount or open it again")
	errNoRanges = fault.Unsupported(
		"the server does not serve byte ranges; download the model, or put it on a server that does")
	errOtherBytes = errors.New("the server answers with other bytes than were asked for")
)

// version is what a response says about the whole object.
type version struct {
	size int64
	tag  string // its ETag or else its date; "" if the server gives neither
	// A weak ETag may outlast a change, so the date counts too.
	weakDate  string
	immutable bool // the address itself names the version
}

// versionOf also returns the range of the object that the body is said to be.
// The size is negative if the response does not state it.
func versionOf(response *http.Response) (v version, start, length int64) {
	tag, weak := cutWeak(response.Header.Get("ETag"))
	date := response.Header.Get("Last-Modified")
	v = version{size: response.ContentLength, tag: cmp.Or(tag, date)}
	if weak {
		v.weakDate = date
	}
	switch response.StatusCode {
	case http.StatusPartialContent:
		var last int64
		_, err := fmt.Sscanf(response.Header.Get("Content-Range"), "bytes %d-%d/%d", &start, &last, &v.size)
		if err != nil {
			v.size = -1
		}
		return v, start, last - start + 1
	case http.StatusRequestedRangeNotSatisfiable: // it has no first byte
		v.size = 0
	}
	return v, 0, v.size
}

func isEncoded(response *http.Response) bool {
	return cmp.Or(response.Header.Get("Content-Encoding"), "identity") != "identity"
}

// webReader reads from origin for as long as that gives the pinned version.
type webReader struct {
	*web
	origin *url.URL
	links  *links
	pinned version
	tag    atomic.Pointer[string] // of the first range, which pins what the headers alone left open
}

func (r *webReader) open(ctx context.Context, offset, length int64) (body io.ReadCloser, _ error) {
	link, isFresh, err := r.links.get(ctx, r.web, r.origin)
	if err != nil {
		return nil, err
	}
	address := r.origin
	if link != nil {
		address = link.URL
	}
	response, err := r.send(ctx, http.MethodGet, address, fmt.Sprintf("bytes=%d-%d", offset, offset+length-1), nil)
	if err == nil {
		if body, err = r.checked(response, offset, length); err == nil {
			r.links.recordSuccess(link, response)
			return body, nil
		}
		discard(response)
	}
	r.links.recordFailure(link, response)
	// Any failure of an old link is retried with a new one. So is a refusal after a redirect,
	// as even a fresh signature may have expired on the way.
	isOldLink := link != nil && !isFresh
	isRefused := response != nil && response.StatusCode/100 == 4 && !errors.Is(err, errReplaced)
	isRefusedLink := isRefused && (link != nil || response.Request.Response != nil)
	if (isOldLink || isRefusedLink) && !errors.As(err, &transient{}) {
		err = transient{error: err}
	}
	return nil, err
}

// failure is statusError for an object that is known to have existed.
func (w *web) failure(response *http.Response) error {
	code := response.StatusCode
	isHidden := response.Header.Get("X-Error-Code") == "RepoNotFound" // perhaps only from a token that has expired
	isDeleted := code == http.StatusNotFound && !isHidden || code == http.StatusGone
	if isDeleted || code == http.StatusRequestedRangeNotSatisfiable {
		return errReplaced
	}
	return w.statusError(response)
}

func (r *webReader) isPinned(got version) bool {
	if r.pinned.immutable {
		return true
	}
	r.tag.CompareAndSwap(nil, &got.tag)
	return got.tag == *r.tag.Load() && (r.pinned.tag == "" || got.tag == r.pinned.tag) &&
		(got.weakDate == "" || r.pinned.weakDate == "" || got.weakDate == r.pinned.weakDate)
}

// checked returns the body, if that is the pinned object from offset on. It may end before or after the range.
func (r *webReader) checked(response *http.Response, offset, length int64) (io.ReadCloser, error) {
	got, start, announced := versionOf(response)
	isPart := response.StatusCode == http.StatusPartialContent
	if !isPart {
		announced = r.pinned.size
	}
	isRightRange := start == offset && announced > 0 && announced <= r.pinned.size-start
	switch {
	case response.StatusCode/100 != 2:
		return nil, r.failure(response)
	case got.size >= 0 && got.size != r.pinned.size || !r.isPinned(got):
		return nil, errReplaced
	case !isPart && length != r.pinned.size:
		return nil, errNoRanges
	case isPart && got.size < 0 || !isRightRange || isEncoded(response):
		return nil, errOtherBytes
	}
	return measuredBody(response.Body, response.ContentLength, announced, length)
}

// measuredBody returns a body that gives no byte unless it has the length that its Content-Range announced.
// One of another length is not that range, and nothing says what it is.
// sent is the Content-Length, or negative.
func measuredBody(body io.ReadCloser, sent, announced, asked int64) (io.ReadCloser, error) {
	switch {
	case sent < 0 && announced <= asked:
		return &bufferedBody{ReadCloser: body, announced: announced}, nil
	case sent >= 0 && sent != announced:
		const format = "%w: its Content-Range has %d bytes, and its Content-Length is %d"
		return nil, fmt.Errorf(format, errOtherBytes, announced, sent)
	}
	return body, nil
}

// bufferedBody is a body without a Content-Length, which it keeps in memory until its end has been seen.
// Until then Read returns no bytes, as a sign that the server is not silent.
type bufferedBody struct {
	io.ReadCloser
	announced int64
	buffer    bytes.Buffer
	isWhole   bool
}

func (b *bufferedBody) Read(p []byte) (int, error) {
	if b.isWhole {
		return b.buffer.Read(p)
	}
	n, err := b.ReadCloser.Read(p)
	b.buffer.Write(p[:n])
	switch sent := int64(b.buffer.Len()); {
	case sent > b.announced:
		return 0, fmt.Errorf("%w: it sends more than the %d that it announces", errOtherBytes, b.announced)
	case errors.Is(err, io.EOF) && sent < b.announced:
		return 0, fmt.Errorf("it ended after %d of %d bytes", sent, b.announced)
	case errors.Is(err, io.EOF):
		b.isWhole = true
		return 0, nil
	}
	return 0, err
}
