package cache

import (
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"
)

// freeDisk evicts until the disk has room for size bytes. If it never would, it evicts nothing.
func (l *ledger) freeDisk(size int64) error {
	need := charge(size)
	free, known := freeBytes(l.file)
	if !known || free >= need {
		return nil
	}
	if l.known && l.total < need-free {
		return noSpace(size, free)
	}
	entries, err := l.recount()
	if err != nil {
		return err
	}
	free, _ = freeBytes(l.file)
	var victims []item
	var gain int64
	passed := 0
	for ; passed < len(entries) && free+gain < need; passed++ {
		if e := entries[passed]; !l.folder.isOpen(e.name) {
			victims = append(victims, e)
			gain += e.disk
		}
	}
	if free+gain < need {
		return noSpace(size, free)
	}
	for _, e := range spare(entries, passed, l.total/spareShare) {
		if !l.folder.isOpen(e.name) {
			victims = append(victims, e)
		}
	}
	for _, e := range victims {
		if err := l.evict(e); err != nil {
			return err
		}
	}
	return nil
}

// isOpen reports whether removing name would free nothing because someone reads it.
// The kernel refuses a write lease on such a file.
func (f *folder) isOpen(name string) bool {
	file, err := f.openEntry(name)
	if err != nil {
		return errors.Is(err, unix.EWOULDBLOCK)
	}
	defer func() { _ = file.Close() }()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	if !errors.Is(err, unix.EAGAIN) {
		return false
	}
	// NFS refuses every lease for which it holds no delegation, so there the refusal tells nothing.
	var stat unix.Statfs_t
	return unix.Fstatfs(int(file.Fd()), &stat) == nil && stat.Type != unix.NFS_SUPER_MAGIC
}

// freeBytes is unknown on file systems that state no size, such as ramfs.
func freeBytes(file *os.File) (free int64, known bool) {
	var stat unix.Statfs_t
	if err := unix.Fstatfs(int(file.Fd()), &stat); err != nil || stat.Blocks == 0 {
		return 0, false
	}
	return int64(stat.Bavail * uint64(stat.Frsize)), true
}

// reserve gives file its size and, where the file system can, its blocks.
func reserve(file *os.File, size int64) error {
	if size == 0 {
		return nil
	}
	err := uninterrupted(func() error { return unix.Fallocate(int(file.Fd()), 0, 0, size) })
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return file.Truncate(size)
	case errors.Is(err, unix.ENOSPC):
		_ = file.Truncate(0) // give back what was allocated, or the message would show nothing free
		free, _ := freeBytes(file)
		return noSpace(size, free)
	}
	return os.NewSyscallError("fallocate", err)
}

func noSpace(size, free int64) error {
	return fmt.Errorf("%s needed, %s free: %w", humanize.IBytes(uint64(size)), humanize.IBytes(uint64(free)), unix.ENOSPC)
}
