package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cenkalti/backoff/v5"

	"tensorfs/internal/fault"
)

// Tests shorten these.
var (
	// stallTimeout is how long a server may say nothing before the request is made anew.
	stallTimeout = 10 * time.Second
	// retryTimeout is how long attempts go on without a byte of progress.
	retryTimeout = 45 * time.Second
	firstPause   = 100 * time.Millisecond
)

// A wait that a server asks for may outlast retryTimeout, up to this long and this often.
// The hub counts requests in windows of five minutes.
const (
	maxWait      = 6 * time.Minute
	maxLongWaits = 2
)

var errStalled = errors.New("the server stopped answering")

// transient marks a failure that may not happen again.
type transient struct {
	error
	wait time.Duration // as the server asked
}

func (p transient) Unwrap() error { return p.error }

// A retrier paces the attempts at one request.
type retrier struct {
	pauses       *backoff.ExponentialBackOff
	since        time.Time
	longWaits    int
	longWaitTime time.Duration // spent in those, which does not count against retryTimeout
}

func newRetrier() *retrier {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval = firstPause
	pauses.MaxInterval = 5 * time.Second
	pauses.Multiplier = 2
	pauses.Reset()
	return &retrier{pauses: pauses, since: time.Now()}
}

// again waits and returns nil if err is worth another try, and else the error to give.
func (a *retrier) again(ctx context.Context, err error) error {
	failure, isTransient := errors.AsType[transient](err)
	if !isTransient {
		return err
	}
	left := retryTimeout + a.longWaitTime - time.Since(a.since)
	pause := max(min(a.pauses.NextBackOff(), left), failure.wait)
	switch isLong := failure.wait > max(left, 0); {
	case failure.wait > maxWait:
		wait := failure.wait.Round(time.Second)
		return fault.Unreachable("%w; it asks to wait %v, so try again later", failure.error, wait)
	case isLong && a.longWaits < maxLongWaits:
		a.longWaits++
		a.longWaitTime += pause
	case isLong || left <= 0:
		elapsed := time.Since(a.since).Round(time.Second)
		return fault.Unreachable("%w; gave up after %v, so try again later", failure.error, elapsed)
	}
	announceWait(failure.error, failure.wait)
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A watchdog cancels a request on which nothing arrives for stallTimeout.
type watchdog struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func newWatchdog(ctx context.Context) *watchdog {
	w := &watchdog{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(stallTimeout, func() { w.cancel(errStalled) })
	return w
}

// end stops the watchdog. It returns err, or the stall that caused it.
func (w *watchdog) end(err error) error {
	w.timer.Stop()
	w.cancel(nil)
	if err != nil && errors.Is(context.Cause(w.ctx), errStalled) {
		return transient{error: errStalled}
	}
	return err
}

// retry runs a request that reads its whole answer.
func retry[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	for tries := newRetrier(); ; {
		w := newWatchdog(ctx)
		result, err := request(w.ctx)
		if err = w.end(err); err == nil {
			return result, nil
		}
		if err = tries.again(ctx, err); err != nil {
			return result, err
		}
	}
}

// Read returns a range of the object. After a dropped connection, a stall or a
// busy server, it goes on from where it was. It gives all the bytes or an error.
//
// waited is how long the caller has already waited for another process's attempts at these bytes. That counts against
// the time for retries, or else processes that share a cache would wait out a failing server one after the other.
func (o *Object) Read(ctx context.Context, offset, length int64, waited time.Duration) io.ReadCloser {
	// The other process may have been killed while all was well, so a little time for retries remains.
	waited = min(waited, retryTimeout-retryTimeout/20)
	return &resumingReader{ctx: ctx, object: o, offset: offset, end: offset + length, waited: waited}
}

type resumingReader struct {
	ctx         context.Context
	object      *Object
	offset, end int64
	waited      time.Duration // before the first read
	body        io.ReadCloser
	watchdog    *watchdog
}

func (r *resumingReader) Read(p []byte) (int, error) {
	p = p[:min(int64(len(p)), r.end-r.offset)]
	if len(p) == 0 {
		return 0, io.EOF
	}
	tries := newRetrier()
	tries.since = tries.since.Add(-r.waited)
	r.waited = 0
	for {
		n, err := r.attempt(p)
		r.offset += int64(n)
		if n > 0 {
			return n, nil
		}
		if err != nil {
			if err = tries.again(r.ctx, err); err != nil {
				return 0, err
			}
		}
	}
}

func (r *resumingReader) attempt(p []byte) (n int, err error) {
	if r.body == nil {
		r.watchdog = newWatchdog(r.ctx)
		if r.body, err = r.object.open(r.watchdog.ctx, r.offset, r.end-r.offset); err != nil {
			return 0, r.watchdog.end(err)
		}
	}
	// Only the server's silence counts, not the time that our own reader takes.
	r.watchdog.timer.Reset(stallTimeout)
	n, err = r.body.Read(p)
	r.watchdog.timer.Stop()
	if err != nil {
		r.body.Close()
		if !errors.Is(err, errOtherBytes) {
			err = transient{error: fmt.Errorf("the connection was dropped: %w", withoutAddress(err))}
		}
		r.body = nil
		err = r.watchdog.end(err)
	}
	return n, err
}

func (r *resumingReader) Close() error {
	if r.body == nil {
		return nil
	}
	return r.watchdog.end(r.body.Close())
}
