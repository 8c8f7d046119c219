package remote

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// transport counts traffic, and tells transient failures from permanent ones.
type transport struct {
	inner   http.RoundTripper
	traffic *Traffic
	reached atomic.Bool // the network has worked once
	offline error       // if set, it is returned and nothing is sent
}

// configureForRanges turns off HTTP/2, so that each range has a connection of its own,
// and compression, so that offsets are those of the stored bytes.
func configureForRanges(t *http.Transport) {
	t.DisableCompression = true
	t.MaxIdleConnsPerHost = 64
	t.ReadBufferSize = 64 << 10
	t.Protocols = &http.Protocols{}
	t.Protocols.SetHTTP1(true)
	t.ForceAttemptHTTP2 = false
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
}

func newTransport(traffic *Traffic) *transport {
	inner := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	configureForRanges(inner)
	return &transport{inner: inner, traffic: traffic}
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.traffic.Requests.Add(1)
	response, err := t.inner.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	t.reached.Store(true)
	response.Body = &countedBody{ReadCloser: response.Body, traffic: t.traffic}
	return response, nil
}

// explain returns the error for a request that got no response.
// It is transient, unless the server has never been reached or trying again cannot help.
func (t *transport) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	cause, isNetwork := errors.AsType[*net.OpError](err)
	err = withoutAddress(err)
	switch {
	case untrusted || errors.Is(err, errRedirects):
		return err
	case isNetwork && cause.Op != "read" && cause.Op != "write" && !t.reached.Load():
		const advice = "check the address, the network, and HTTPS_PROXY or HTTP_PROXY"
		return fault.Unreachable("cannot reach the server: %w; %s", err, advice)
	}
	return transient{error: err}
}

type countedBody struct {
	io.ReadCloser
	traffic *Traffic
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.traffic.Bytes.Add(int64(n))
	return n, err
}

var errRedirects = errors.New("the server redirects without end")

// sameHost is stricter than net/http, which trusts subdomains and other ports.
func sameHost(a, b *url.URL) bool { return a.Scheme == b.Scheme && a.Host == b.Host }

const maxRedirects = 10

// A redirectFilter reports whether a redirect is to be returned, and not followed. A nil one follows all.
type redirectFilter func(redirect *http.Response) bool

// follow sends a request and follows its redirects. Only the first host gets the token.
func (t *transport) follow(request *http.Request, token string, stopAt redirectFilter) (*http.Response, error) {
	if t.offline != nil {
		return nil, t.offline
	}
	if token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: t, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if stopAt != nil && stopAt(next.Response) {
			return http.ErrUseLastResponse
		}
		if len(earlier) >= maxRedirects {
			return errRedirects
		}
		next.Header.Del("Referer") // it would hold a signed query
		if !sameHost(next.URL, request.URL) {
			next.Header.Del("Authorization")
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, t.explain(err)
	}
	return response, nil
}

// discard closes a body. It reads a short one first, so that the connection can be used again.
func discard(response *http.Response) {
	if response.ContentLength >= 0 && response.ContentLength <= 4<<10 {
		_, _ = io.Copy(io.Discard, response.Body)
	}
	response.Body.Close()
}

var secretInText = lazy.Regexp(`\?[^\s"]*|//[^/\s"]*@`)

// withoutAddress drops the address that net/http puts in its errors, which may be signed.
func withoutAddress(err error) error {
	if about, ok := errors.AsType[*url.Error](err); ok {
		err = about.Err
	}
	if secretInText().MatchString(err.Error()) {
		return errors.New(secretInText().ReplaceAllString(err.Error(), ""))
	}
	return err
}

// kindError is a message that also matches one of io/fs's errors.
type kindError struct {
	text string
	kind error
}

func (e kindError) Error() string { return e.text }
func (e kindError) Unwrap() error { return e.kind }

func notFound(text string) error { return kindError{text: text, kind: fs.ErrNotExist} }
func denied(text string) error   { return kindError{text: text, kind: fs.ErrPermission} }

// statusError returns the error for a response that is no success.
func statusError(response *http.Response) error {
	code := response.StatusCode
	answer := fmt.Sprintf("the server answers %d %s", code, http.StatusText(code))
	isServerError := code >= 500 && code != http.StatusNotImplemented
	switch {
	case code == http.StatusNotFound || code == http.StatusGone:
		return notFound(answer + "; check the name")
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return denied(answer + "; check the credentials, or whether the link has expired")
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || isServerError:
		return transient{error: errors.New(answer), wait: requestedWait(response.Header)}
	}
	return errors.New(answer)
}
