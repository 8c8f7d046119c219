//go:build !linux || portable

package sys

import (
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// CanMount says whether this build can mount a file system.
const CanMount = false

// BootID returns a text that differs between machines, but not between boots, or "" if there is none.
func BootID() string {
	name, err := os.Hostname()
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(name)))
}

// AwaitExit waits until a process has ended, for at most timeout.
func AwaitExit(pid int, timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for unix.Kill(pid, 0) == nil && time.Now().Before(deadline) {
		time.Sleep(time.Millisecond)
	}
}

// Unmount fails with [ErrNeedsLinux].
func Unmount(string, UnmountMode) error { return ErrNeedsLinux }
