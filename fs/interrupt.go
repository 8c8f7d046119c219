//go:build linux && !portable

package fs

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A request is the context of one call from the kernel. It ends when its caller is being stopped, or the mount is gone.
//
// The kernel interrupts a call on any signal, even a harmless one, and many programs take
// EINTR from a file for its end. So this looks at which signal it was.
type request struct {
	interrupt <-chan struct{}
	thread    uint32
	device    *device

	watch atomic.Pointer[watch] // nil for most calls, which never wait
}

type watch struct{ stopped, answered chan struct{} }

// newRequest returns a context whose finish must be called once the request has been answered.
func (f *fileSystem) newRequest(interrupt <-chan struct{}, thread uint32) *request {
	return &request{interrupt: interrupt, thread: thread, device: &f.device}
}

func (r *request) finish() {
	if w := r.watch.Load(); w != nil {
		close(w.answered)
	}
}

func (*request) Deadline() (time.Time, bool) { return time.Time{}, false }

// Value lets [isOwnRequest] find the request behind a context that is derived from it.
func (r *request) Value(key any) any {
	if key == (requestKey{}) {
		return r
	}
	return nil
}

type requestKey struct{}

// isOwnRequest reports whether a thread of this process made the request.
func isOwnRequest(ctx context.Context) bool {
	r, isRequest := ctx.Value(requestKey{}).(*request)
	return isRequest && unix.Tgkill(os.Getpid(), int(r.thread), 0) == nil
}

func (r *request) Done() <-chan struct{} {
	if r.watch.Load() == nil {
		w := &watch{stopped: make(chan struct{}), answered: make(chan struct{})}
		if isFirst := r.watch.CompareAndSwap(nil, w); isFirst {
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
	// go-fuse also interrupts every request when the connection ends.
	for !isBeingStopped(r.thread) && !r.device.isCut() {
		select {
		case <-w.answered:
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
	close(w.stopped)
}

func signalSet(signals ...unix.Signal) (set uint64) {
	for _, signal := range signals {
		set |= 1 << (signal - 1)
	}
	return set
}

// harmless are the signals that do not end a process which has no handler for them.
var harmless = signalSet(
	unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU,
)

// A threadStatus is the text of /proc/TID/status. It is empty for a thread that cannot be seen from here.
type threadStatus string

func readThreadStatus(thread uint32) threadStatus {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	return threadStatus(text)
}

// field returns "" for a field that is missing.
func (s threadStatus) field(name string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+name+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// isBeingStopped reports whether a thread has Ctrl-C pending, or a signal that will end it.
// A job that handles SIGTERM to save its state goes on, and must get its bytes.
func isBeingStopped(thread uint32) bool {
	status := readThreadStatus(thread)
	set := func(name string) uint64 {
		signals, _ := strconv.ParseUint(status.field(name), 16, 64)
		return signals
	}
	pending := (set("SigPnd") | set("ShdPnd")) &^ (set("SigBlk") | set("SigIgn") | harmless)
	return pending&signalSet(unix.SIGINT) != 0 || pending&^set("SigCgt") != 0
}
