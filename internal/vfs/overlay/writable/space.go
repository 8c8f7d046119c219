package writable

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/sys"
)

// hiddenPrefix starts the names of drafts, and of the files that only snapshots still need.
// They lie at the overlay's top.
const hiddenPrefix = ".tensorfs-draft-"

// bufferSize is that of a copy.
const bufferSize = 1 << 20

func newHiddenName() string { return hiddenPrefix + rand.Text() }

// createHidden makes a hidden file with disk space for size bytes. isReserved is as for [reserve].
func (d *Folder) createHidden(mode fs.FileMode, size int64) (_ hiddenFile, isReserved bool, err error) {
	name := newHiddenName()
	file, err := d.root.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return hiddenFile{}, false, err
	}
	_ = file.Chmod(mode) // not every file system has modes
	hidden := hiddenFile{File: file, name: name}
	isReserved, err = reserve(file, 0, size)
	if err != nil {
		d.removeHidden(hidden)
		return hiddenFile{}, false, err
	}
	return hidden, isReserved, nil
}

type hiddenFile struct {
	*os.File
	name string // in the overlay
}

func (d *Folder) removeHidden(hidden hiddenFile) {
	_ = hidden.Close()
	_ = d.root.Remove(hidden.name)
}

// reserve allocates a range of a file, and leaves its size as it is. Where the file system cannot do that,
// it only checks that the space is free now, and isReserved is false.
func reserve(file *os.File, start, end int64) (isReserved bool, err error) {
	if end <= start {
		return true, nil
	}
	// Asking first keeps a hopeless request from filling the disk for a moment.
	if space, isKnown := sys.FileDiskSpace(file); isKnown && end-start > space.Free {
		err = unix.ENOSPC
	} else {
		err = sys.Allocate(file, sys.KeepSize, start, end-start)
	}
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return false, nil
	case fault.IsDiskFull(err):
		return false, fmt.Errorf("the overlay's disk has no room for %d more bytes: %w", end-start, err)
	}
	return err == nil, err
}

// writeZeros takes the place of a reservation, for a range that would be a hole.
func writeZeros(file *os.File, start, end int64) error {
	zeros := make([]byte, min(max(end-start, 0), bufferSize))
	for ; start < end; start += bufferSize {
		if _, err := file.WriteAt(zeros[:min(end-start, bufferSize)], start); err != nil {
			return err
		}
	}
	return nil
}

// fillHoles allocates the holes of a sparse file, so that no write through a mapping needs more space.
func fillHoles(file *os.File) error {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil || stat.Blocks*512 >= stat.Size {
		return err
	}
	if err := sys.Allocate(file, sys.KeepSize, 0, stat.Size); fault.IsDiskFull(err) {
		return fmt.Errorf("the overlay's disk has no room for the holes of this sparse file: %w", err)
	}
	return nil
}
