package remote

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
)

// maxDeadLinks is how many consecutive links may be refused at their first use before links are given up.
const maxDeadLinks = 3

// A link is where an address redirects to.
// Using it saves a round trip, and a request of the hub's quota, until it expires.
type link struct {
	*url.URL
	worked atomic.Bool
}

// links keeps an address's current link. It asks for one without a Range, since
// the hub's CDN takes a link that was asked for with one for that range alone.
type links struct {
	hops      atomic.Int32 // how many redirects lead from the address to its link
	deadLinks atomic.Int32 // consecutive ones
	current   atomic.Pointer[link]
	turn      chan struct{} // a lock, so that one reader asks for a new link on behalf of all
}

func newLinks(hops int, first *url.URL) *links {
	l := &links{turn: make(chan struct{}, 1)}
	l.hops.Store(int32(hops))
	if first != nil {
		l.current.Store(&link{URL: first})
	}
	return l
}

// get returns the link, or nil if address itself is to be read. isFresh says that this call asked for it.
func (l *links) get(ctx context.Context, w *web, address *url.URL) (_ *link, isFresh bool, _ error) {
	if l.hops.Load() == 0 || l.deadLinks.Load() >= maxDeadLinks {
		return nil, false, nil
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	if current := l.current.Load(); current != nil {
		return current, false, nil
	}
	stopAt := func(redirect *http.Response) bool {
		return len(responseChain(redirect)) >= int(l.hops.Load()) //nolint:bodyclose // only headers are looked at
	}
	response, err := w.send(ctx, http.MethodGet, address, "", stopAt)
	if err != nil {
		return nil, false, err
	}
	discard(response)
	if response.StatusCode/100 == 2 {
		l.hops.Store(0)
		return nil, false, nil
	}
	target, err := response.Location()
	if err != nil || response.StatusCode/100 != 3 {
		return nil, false, w.failure(response)
	}
	fresh := &link{URL: target}
	l.current.Store(fresh)
	return fresh, true, nil
}

// recordSuccess notes a request that went well. used is its link, or nil if it went to the address itself.
func (l *links) recordSuccess(used *link, response *http.Response) {
	if used == nil {
		l.hops.Store(int32(len(responseChain(response)) - 1)) //nolint:bodyclose // only headers are looked at
		return
	}
	used.worked.Store(true)
	l.deadLinks.Store(0)
}

// recordFailure drops the link of a request that failed. response is nil if there was none.
func (l *links) recordFailure(used *link, response *http.Response) {
	if used == nil { // then the links were not to blame
		l.deadLinks.Store(0)
		return
	}
	wasCurrent := l.current.CompareAndSwap(used, nil)
	isRefused := response != nil && response.StatusCode/100 == 4 && response.StatusCode != http.StatusTooManyRequests
	if wasCurrent && isRefused && !used.worked.Load() {
		l.deadLinks.Add(1)
	}
}

// responseChain returns the redirects that led to response, and then response.
func responseChain(response *http.Response) []*http.Response {
	if response == nil {
		return nil
	}
	return append(responseChain(response.Request.Response), response) //nolint:bodyclose // only headers are looked at
}
