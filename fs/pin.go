//go:build linux && !portable

package fs

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// A mountPin keeps the mount in use while a file has a draft that only its RELEASE may publish.
//
// The kernel queues RELEASE and lets close return. When the mount's last user goes, it drops the queue, and the server
// cannot tell that from umount -f. With a pin, the connection outlasts the RELEASE.
type mountPin struct {
	mu      sync.Mutex
	dir     string // "" if the mount cannot be seen from here
	device  uint64
	files   map[*openFile]bool // those that need the pin
	root    *os.File
	isClone bool // root is that of a private clone of the mount
}

// attach says where the mount is, once it is there.
func (p *mountPin) attach(dir string) {
	root, device, err := openMountRoot(dir)
	if err != nil {
		return
	}
	_ = root.Close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dir = dir
	p.device = device
	p.adjust()
}

// set says whether a file needs the pin.
func (p *mountPin) set(file *openFile, isNeeded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.files[file] == isNeeded {
		return
	}
	if isNeeded {
		p.files[file] = true
	} else {
		delete(p.files, file)
	}
	p.adjust()
}

// allowUnmount is for a moment at which the last descriptor may have been closed. It moves the pin to a private clone
// of the mount, which keeps the connection and does not make the mount busy. Without the privilege for that,
// an unmount that overtakes the RELEASE fails as busy. A clone is slow to close, so no pin starts as one.
func (p *mountPin) allowUnmount() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.root == nil || p.isClone {
		return
	}
	clone, err := unix.OpenTree(int(p.root.Fd()), "", unix.AT_EMPTY_PATH|unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return
	}
	_ = p.root.Close()
	p.root = os.NewFile(uintptr(clone), p.dir)
	p.isClone = true
}

// release is for the end of the connection, after which no RELEASE can come.
func (p *mountPin) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.files)
	p.adjust()
}

// adjust opens or closes the mount's root, as the files need. It needs p.mu.
func (p *mountPin) adjust() {
	switch {
	case len(p.files) == 0 && p.root != nil:
		_ = p.root.Close()
		p.root = nil
		p.isClone = false
	case len(p.files) > 0 && p.root == nil && p.dir != "":
		root, device, err := openMountRoot(p.dir)
		if err != nil {
			return
		}
		if device != p.device { // the mount was detached or covered
			_ = root.Close()
			return
		}
		p.root = root
	}
}

// openMountRoot sends no request to the mount's server, and neither does closing the result.
func openMountRoot(dir string) (root *os.File, device uint64, err error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		_ = unix.Close(fd)
		return nil, 0, err
	}
	return os.NewFile(uintptr(fd), dir), unix.Mkdev(stat.Dev_major, stat.Dev_minor), nil
}
