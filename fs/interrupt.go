package fs

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/codec"
	"tensorfs/internal/content"
)

// openPatiently waits for a slow open, unless its caller is being stopped; it
// then returns EINTR. The work goes on, since others may be waiting for it too.
//
// The kernel cancels a request on any signal, even a harmless one, and many
// programs do not expect EINTR from open. So this looks at which signal it was.
func openPatiently(cancel <-chan struct{}, thread uint32, open func() (content.Reader, error)) (content.Reader, error) {
	var reader content.Reader
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer codec.Contain("tensor's", &err) // go-fuse guards only its own goroutines
		reader, err = open()
	}()
	select {
	case <-done:
		return reader, err
	case <-cancel:
	}
	// The kernel cancels only once, so a later, fatal signal must be polled for.
	for !isBeingStopped(thread) {
		select {
		case <-done:
			return reader, err
		case <-time.After(50 * time.Millisecond):
		}
	}
	go func() {
		if <-done; err == nil {
			reader.Close()
		}
	}()
	return nil, unix.EINTR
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
