//go:build !linux || portable

package sys

import (
	"time"

	"golang.org/x/sys/unix"
)

// CanMount says whether this build can mount a file system.
const CanMount = false

// BootID has no identifier to give, and returns "".
func BootID() string { return "" }

// AwaitExit waits until a process has ended, for at most timeout.
func AwaitExit(pid int, timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for unix.Kill(pid, 0) == nil && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

// Unmount fails with [ErrNeedsLinux].
func Unmount(string, UnmountMode) error { return ErrNeedsLinux }
