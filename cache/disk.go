package cache

import (
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

// evictForDisk evicts until the disk has space for size bytes. If it never would, it evicts nothing.
func (l *ledger) evictForDisk(size int64) error {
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
	var victims []dataFile
	var gain int64
	considered := 0
	for ; considered < len(entries) && free+gain < need; considered++ {
		if e := entries[considered]; !l.folder.isOpen(e.name) {
			victims = append(victims, e)
			gain += e.diskBytes
		}
	}
	if free+gain < need {
		return noSpace(size, free)
	}
	for _, e := range extraVictims(entries, considered, l.total/extraShare) {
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
func (f *folder) isOpen(name string) bool {
	file, err := f.openEntry(name)
	if err != nil {
		return errors.Is(err, unix.EWOULDBLOCK)
	}
	defer func() { _ = file.Close() }()
	return sys.IsOpenElsewhere(file)
}

func freeBytes(file *os.File) (free int64, known bool) {
	space, known := sys.FileDiskSpace(file)
	return space.Available, known
}

// reserve gives file its size and, where the file system can, its blocks.
func reserve(file *os.File, size int64) error {
	if size == 0 {
		return nil
	}
	err := sys.Allocate(file, 0, 0, size)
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
	needed := humanize.IBytes(uint64(size))
	return fmt.Errorf("%s needed, %s free: %w", needed, humanize.IBytes(uint64(free)), unix.ENOSPC)
}
