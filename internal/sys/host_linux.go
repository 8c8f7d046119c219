//go:build linux && !portable

package sys

import (
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// CanMount says whether this build can mount a file system.
const CanMount = true

// BootID returns a text that differs between machines and between boots, or "" if there is none.
func BootID() string { return bootID() }

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// AwaitExit waits until a process has ended, for at most timeout. The process need not be a child.
func AwaitExit(pid int, timeout time.Duration) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	_ = IgnoringEINTR(func() error {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(timeout.Milliseconds()))
		return err
	})
}

// Unmount removes the mount on dir, which must not be a symlink. Its error is a bare errno.
func Unmount(dir string, how UnmountMode) error {
	flags := unix.UMOUNT_NOFOLLOW
	if how&UnmountLazily != 0 {
		flags |= unix.MNT_DETACH
	}
	if how&UnmountByForce != 0 {
		flags |= unix.MNT_FORCE
	}
	return unix.Unmount(dir, flags)
}
