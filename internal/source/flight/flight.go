// Package flight lets the goroutines that want one thing share the work of getting it.
//
// The work belongs to none of them: one that gives up stops waiting, and the work goes on for the rest.
package flight

import (
	"context"
	"sync"

	"tensorfs/internal/fault"
)

// A Group holds the calls that are under way or in use. Its zero value is ready, and safe for concurrent use.
type Group[K comparable, V any] struct {
	// Keep says whether an outcome is remembered permanently. Otherwise a value is
	// forgotten when its last reference is released, and a failure at once.
	Keep func(error) bool
	// Drop, if set, gets each value that is forgotten.
	Drop func(V)

	mu    sync.Mutex
	calls map[K]*Call[K, V]
}

// A Call is the work for one key, and then its outcome.
type Call[K comparable, V any] struct {
	Key K

	group      *Group[K, V]
	references int // guarded by group.mu; the work holds one until it finishes
	done       chan struct{}
	value      V
	err        error
}

// Get returns the value for key, which work makes unless another call has or is about to.
// After a success the value stays valid until release is called.
func (g *Group[K, V]) Get(ctx context.Context, key K, work func() (V, error)) (value V, release func(), err error) {
	call, isNew := g.Join(key)
	if isNew {
		go call.run(work)
	}
	if value, err = call.Wait(ctx); err != nil {
		call.Release()
		return value, nil, err
	}
	return value, call.Release, nil
}

func (c *Call[K, V]) run(work func() (V, error)) {
	var value V
	var err error
	defer func() { c.Finish(value, err) }()
	defer fault.Contain("work that readers share", &err) // no caller's goroutine is here to catch a panic
	value, err = work()
}

// Join returns the call for key, which the caller must Release.
// If it is new, the caller must also see that it is finished.
func (g *Group[K, V]) Join(key K) (call *Call[K, V], isNew bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	call = g.calls[key]
	if call == nil {
		if g.calls == nil {
			g.calls = map[K]*Call[K, V]{}
		}
		call = &Call[K, V]{Key: key, group: g, references: 1, done: make(chan struct{})}
		isNew = true
		g.calls[key] = call
	}
	call.references++
	return call, isNew
}

// Finish gives the call its outcome.
func (c *Call[K, V]) Finish(value V, err error) {
	g := c.group
	g.mu.Lock()
	c.value, c.err = value, err
	switch {
	case g.Keep != nil && g.Keep(err):
		c.references++ // one that is never released
	case err != nil:
		delete(g.calls, c.Key)
	}
	g.mu.Unlock()
	c.Release() // first, so that the last caller's own Release is what drops the value
	close(c.done)
}

// Wait returns the outcome, or the cause with which ctx ends before there is one.
func (c *Call[K, V]) Wait(ctx context.Context) (value V, err error) {
	if !Await(ctx, c.done) {
		return value, context.Cause(ctx)
	}
	return c.value, c.err
}

// Await reports whether done closes before ctx ends.
// It looks at done first, since asking a kernel request's context for its channel starts a goroutine.
func Await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
	}
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Release gives up one reference to the call.
func (c *Call[K, V]) Release() {
	g := c.group
	g.mu.Lock()
	c.references--
	forgotten := c.references == 0 && c.err == nil
	if forgotten {
		delete(g.calls, c.Key)
	}
	g.mu.Unlock()
	if forgotten && g.Drop != nil {
		g.Drop(c.value)
	}
}
