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

// transport counts traffic, and tells failures that may pass from those that will not.
type transport struct {
	inner   http.RoundTripper
	traffic *Traffic
	reached atomic.Bool // the network has worked once
	offline error       // if set, it is given in place of sending
}

// tune readies a transport for ranges: each on a connection of its own, and as stored.
func tune(t *http.Transport) {
	t.DisableCompression, t.MaxIdleConnsPerHost, t.ReadBufferSize = true, 64, 64<<10
	t.Protocols = &http.Protocols{}
	t.Protocols.SetHTTP1(true)
	t.ForceAttemptHTTP2 = false
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil
	}
}

func newTransport(traffic *Traffic) *transport {
	inner := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute}
	tune(inner)
	return &transport{inner: inner, traffic: traffic}
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.traffic.Requests.Add(1)
	response, err := t.inner.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	t.reached.Store(true)
	response.Body = &countedBody{response.Body, t.traffic}
	return response, nil
}

// explain words a request that got no answer. An address that has never worked is not tried again.
func (t *transport) explain(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	cause, isNetwork := errors.AsType[*net.OpError](err)
	switch err = withoutAddress(err); {
	case untrusted || errors.Is(err, errRedirects):
		return err
	case isNetwork && cause.Op != "read" && cause.Op != "write" && !t.reached.Load():
		return fault.Unreachable("cannot reach the server: %w; check the address, the network, and HTTPS_PROXY or HTTP_PROXY", err)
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

const mostRedirects = 10

// follow sends a request, and follows redirects until isLast, which may be nil, holds for one. The token stays with the first host.
func (t *transport) follow(request *http.Request, token string, isLast func(*http.Response) bool) (*http.Response, error) {
	if t.offline != nil {
		return nil, t.offline
	}
	if token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{Transport: t, CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if isLast != nil && isLast(next.Response) {
			return http.ErrUseLastResponse
		}
		if len(earlier) >= mostRedirects {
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

// kinded is a sentence that also matches one of io/fs's errors.
type kinded struct {
	text string
	kind error
}

func (e kinded) Error() string { return e.text }
func (e kinded) Unwrap() error { return e.kind }

// refusal words an answer that is no success.
func refusal(response *http.Response) error {
	answer := fmt.Sprintf("the server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	switch code := response.StatusCode; {
	case code == http.StatusNotFound || code == http.StatusGone:
		return kinded{answer + "; check the name", fs.ErrNotExist}
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		return kinded{answer + "; check the credentials, or whether the link has expired", fs.ErrPermission}
	case code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= 500 && code != http.StatusNotImplemented:
		return transient{errors.New(answer), askedWait(response.Header)}
	}
	return errors.New(answer)
}
