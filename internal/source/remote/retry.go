package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"tensorfs/internal/fault"

	"github.com/cenkalti/backoff/v5"
)

// Tests shorten these.
var (
	// stallTime is how long a server may say nothing before the request is made anew.
	stallTime = 10 * time.Second
	// patience is how long attempts go on without a byte of progress.
	patience   = 45 * time.Second
	firstPause = 100 * time.Millisecond
)

// A wait that a server asks for may outlast our patience, up to this long and this often. The hub counts requests in windows of five minutes.
const (
	longestWait   = 6 * time.Minute
	mostLongWaits = 2
)

var errStalled = errors.New("the server stopped answering")

// transient marks a failure that may not happen again.
type transient struct {
	error
	wait time.Duration // as the server asked
}

func (p transient) Unwrap() error { return p.error }

// attempts paces the tries at one thing.
type attempts struct {
	pauses    *backoff.ExponentialBackOff
	since     time.Time
	longWaits int
	excused   time.Duration // spent in those
}

func newAttempts() *attempts {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval, pauses.Multiplier = firstPause, 5*time.Second, 2
	pauses.Reset()
	return &attempts{pauses: pauses, since: time.Now()}
}

// again waits and returns nil if err is worth another try, and else the error to give.
func (a *attempts) again(ctx context.Context, err error) error {
	failure, mayPass := errors.AsType[transient](err)
	if !mayPass {
		return err
	}
	left := patience + a.excused - time.Since(a.since)
	pause := max(min(a.pauses.NextBackOff(), left), failure.wait)
	switch isLong := failure.wait > max(left, 0); {
	case failure.wait > longestWait:
		return fault.Unreachable("%w; it asks to wait %v, so try again later", failure.error, failure.wait.Round(time.Second))
	case isLong && a.longWaits < mostLongWaits:
		a.longWaits, a.excused = a.longWaits+1, a.excused+pause
	case isLong || left <= 0:
		return fault.Unreachable("%w; gave up after %v, so try again later", failure.error, time.Since(a.since).Round(time.Second))
	}
	announceWait(failure.error, failure.wait)
	select {
	case <-time.After(pause):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A watch ends a request on which nothing arrives for stallTime.
type watch struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

func newWatch(ctx context.Context) *watch {
	w := &watch{}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(stallTime, func() { w.cancel(errStalled) })
	return w
}

// end returns err, or the stall that lies behind it.
func (w *watch) end(err error) error {
	w.timer.Stop()
	if w.cancel(nil); err != nil && errors.Is(context.Cause(w.ctx), errStalled) {
		return transient{error: errStalled}
	}
	return err
}

// retry runs a request that reads its whole answer.
func retry[T any](ctx context.Context, request func(context.Context) (T, error)) (T, error) {
	for tries := newAttempts(); ; {
		w := newWatch(ctx)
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
func (o *Object) Read(ctx context.Context, offset, length int64) io.ReadCloser {
	return &resuming{ctx: ctx, object: o, offset: offset, end: offset + length}
}

type resuming struct {
	ctx         context.Context
	object      *Object
	offset, end int64
	body        io.ReadCloser
	watch       *watch
}

func (r *resuming) Read(p []byte) (int, error) {
	if p = p[:min(int64(len(p)), r.end-r.offset)]; len(p) == 0 {
		return 0, io.EOF
	}
	for tries := newAttempts(); ; {
		n, err := r.attempt(p)
		if r.offset += int64(n); n > 0 {
			return n, nil
		}
		if err != nil {
			if err = tries.again(r.ctx, err); err != nil {
				return 0, err
			}
		}
	}
}

func (r *resuming) attempt(p []byte) (n int, err error) {
	if r.body == nil {
		r.watch = newWatch(r.ctx)
		if r.body, err = r.object.open(r.watch.ctx, r.offset, r.end-r.offset); err != nil {
			return 0, r.watch.end(err)
		}
	}
	// Only the server's silence counts, not the time that our own reader takes.
	r.watch.timer.Reset(stallTime)
	n, err = r.body.Read(p)
	r.watch.timer.Stop()
	if err != nil {
		r.body.Close()
		if !errors.Is(err, errOtherBytes) {
			err = transient{error: fmt.Errorf("the connection was dropped: %w", withoutAddress(err))}
		}
		r.body, err = nil, r.watch.end(err)
	}
	return n, err
}

func (r *resuming) Close() error {
	if r.body == nil {
		return nil
	}
	return r.watch.end(r.body.Close())
}
