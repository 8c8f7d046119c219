//go:build linux && !portable

package fs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/mount/mounts"
)

// A device is a server's descriptor of /dev/fuse, which go-fuse keeps to itself.
type device struct {
	descriptors []unix.PollFd
	isForeign   bool // another process has opened and mounted it
}

// connecting lets each of several mounts of one process tell which descriptor is its own.
var connecting sync.Mutex

// connect starts a server on dir, in the first way that this host allows.
func (d *device) connect(handlers fuse.RawFileSystem, dir string, settings *fuse.MountOptions) (*fuse.Server, error) {
	if fd, isDescriptor := mounts.Descriptor(dir); isDescriptor {
		return d.adopt(handlers, fd, settings)
	}
	if obstacle := findObstacle(); obstacle != nil {
		if mounts.Helper() == "" {
			return nil, obstacle
		}
		fd, err := mountThroughProxy(dir, settings)
		if err != nil {
			return nil, fmt.Errorf("%w (%w)", obstacle, err)
		}
		return d.adopt(handlers, fd, settings)
	}
	if err := chooseMounter(settings); err != nil {
		return nil, err
	}
	server, err := d.mount(handlers, dir, settings)
	if err != nil {
		return nil, explainRefusal(err, dir)
	}
	return server, nil
}

// adopt starts a server on a descriptor that is mounted already.
func (d *device) adopt(handlers fuse.RawFileSystem, fd int, settings *fuse.MountOptions) (*fuse.Server, error) {
	if err := adoptDescriptor(fd); err != nil {
		return nil, err
	}
	d.descriptors = []unix.PollFd{{Fd: int32(fd)}}
	d.isForeign = true
	server, err := fuse.NewServer(handlers, fmt.Sprint("/dev/fd/", fd), settings)
	if err != nil {
		return nil, fmt.Errorf("descriptor %d is not a new FUSE mount: %w", fd, err)
	}
	return server, nil
}

// mount has go-fuse mount, and finds the descriptor by comparing those that are open before and after.
// It also sets close-on-exec, which go-fuse does only when fusermount3 has opened the device.
// A child process's copy would make readers hang once the server is gone.
func (d *device) mount(handlers fuse.RawFileSystem, dir string, settings *fuse.MountOptions) (*fuse.Server, error) {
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
