package fs

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A request is the context of one call from the kernel. It ends when its caller is being stopped.
//
// The kernel interrupts a call on any signal, even a harmless one, and many programs take
// EINTR from a file for its end. So this looks at which signal it was.
type request struct {
	interrupt <-chan struct{}
	thread    uint32

	watch atomic.Pointer[watch] // nil for most calls, which never wait
}

type watch struct{ stopped, answered chan struct{} }

// newRequest returns a context whose answer must be called when the call has been answered.
func newRequest(interrupt <-chan struct{}, thread uint32) *request {
	return &request{interrupt: interrupt, thread: thread}
}

func (r *request) answer() {
	if w := r.watch.Load(); w != nil {
		close(w.answered)
	}
}

func (*request) Deadline() (time.Time, bool) { return time.Time{}, false }
func (*request) Value(any) any               { return nil }

func (r *request) Done() <-chan struct{} {
	if r.watch.Load() == nil {
		if w := (&watch{make(chan struct{}), make(chan struct{})}); r.watch.CompareAndSwap(nil, w) {
			go r.watchSignals(w)
		}
	}
	return r.watch.Load().stopped
}

func (r *request) Err() error {
	if w := r.watch.Load(); w != nil {
		select {
		case <-w.stopped:
			return context.Canceled
		default:
		}
	}
	return nil
}

func (r *request) watchSignals(w *watch) {
	select {
	case <-w.answered:
		return
	case <-r.interrupt:
	}
	// The kernel interrupts only once, so a later, fatal signal must be polled for.
	for !isBeingStopped(r.thread) {
		select {
		case <-w.answered:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
	close(w.stopped)
}

var pendingSignals = regexp.MustCompile(`(?m)^S(?:ig|hd)Pnd:\s*([0-9a-f]+)$`)

const stopSignals = 1<<(unix.SIGHUP-1) | 1<<(unix.SIGINT-1) | 1<<(unix.SIGQUIT-1) | 1<<(unix.SIGKILL-1) | 1<<(unix.SIGTERM-1)

func isBeingStopped(thread uint32) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	for _, match := range pendingSignals.FindAllSubmatch(status, -1) {
		if pending, _ := strconv.ParseUint(string(match[1]), 16, 64); pending&stopSignals != 0 {
			return true
		}
	}
	return false
}
