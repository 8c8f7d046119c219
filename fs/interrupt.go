package fs

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/array/codec"
)

// patiently waits for slow work, unless its caller is being stopped; it then
// returns EINTR. The work goes on, since others may be waiting for it too, and
// discard gets its result.
//
// The kernel cancels a request on any signal, even a harmless one, and many
// programs do not expect EINTR from a file. So this looks at which signal it was.
func patiently[T any](cancel <-chan struct{}, thread uint32, work func() (T, error), discard func(T)) (T, error) {
	var result T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer codec.Contain("tensor's", &err) // go-fuse guards only its own goroutines
		result, err = work()
	}()
	select {
	case <-done:
		return result, err
	case <-cancel:
	}
	// The kernel cancels only once, so a later, fatal signal must be polled for.
	for !isBeingStopped(thread) {
		select {
		case <-done:
			return result, err
		case <-time.After(50 * time.Millisecond):
		}
	}
	go func() {
		if <-done; err == nil {
			discard(result)
		}
	}()
	return *new(T), unix.EINTR
}

var readBuffers = sync.Pool{New: func() any { return new([requestSize]byte) }}

// readPatiently is [handle.read] for a file whose reads can wait for the network or for a decoder.
// It reads into a buffer of its own, as go-fuse takes its buffer back once the request is answered.
func (h *handle) readPatiently(cancel <-chan struct{}, thread uint32, length int, offset int64) (fuse.ReadResult, error) {
	h.reads.Add(1)
	return patiently(cancel, thread, func() (fuse.ReadResult, error) {
		defer h.reads.Done()
		buffer := readBuffers.Get().(*[requestSize]byte)
		reply, err := h.read(buffer[:length], offset)
		return &borrowing{reply, buffer}, err
	}, fuse.ReadResult.Done)
}

// borrowing is a reply that gives its buffer back once it has been sent.
type borrowing struct {
	fuse.ReadResult
	buffer *[requestSize]byte
}

func (b *borrowing) Slices() ([][]byte, fuse.Status) {
	data, status := b.Bytes(nil)
	return [][]byte{data}, status
}

func (b *borrowing) Done() {
	b.ReadResult.Done()
	readBuffers.Put(b.buffer)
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
