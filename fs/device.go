//go:build linux && !portable

package fs

import (
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A device is a server's descriptor of /dev/fuse, which go-fuse keeps to itself.
type device struct{ descriptors []unix.PollFd }

// connecting lets each of several mounts of one process tell which descriptor is its own.
var connecting sync.Mutex

// connect mounts, and finds the descriptor. It also sets close-on-exec, which go-fuse does only when
// fusermount3 has opened the device. A child process's copy would make readers hang once the server is gone.
func (d *device) connect(handlers fuse.RawFileSystem, dir string, settings *fuse.MountOptions) (*fuse.Server, error) {
	connecting.Lock()
	defer connecting.Unlock()
	before := openDevices()
	server, err := fuse.NewServer(handlers, dir, settings)
	for _, fd := range openDevices() {
		unix.CloseOnExec(fd)
		if !slices.Contains(before, fd) {
			d.descriptors = append(d.descriptors, unix.PollFd{Fd: int32(fd)})
		}
	}
	return server, err
}

func openDevices() (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/dev/fuse" {
			fd, _ := strconv.Atoi(entry.Name())
			fds = append(fds, fd)
		}
	}
	return fds
}

// isCut reports whether the kernel has ended the connection, so that no answer can reach anyone.
func (d *device) isCut() bool {
	failed, _ := unix.Poll(slices.Clone(d.descriptors), 0) // no event is asked for, so only an error counts
	return failed > 0 && failed == len(d.descriptors)
}
