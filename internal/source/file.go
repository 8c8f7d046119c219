// Package source gives the bytes and the identity of a model's files.
//
// A file is held open, so deleting it or renaming over it changes nothing.
// Once it is cut or rewritten in place, every read fails with tensor.ErrChanged.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

// File is a model file. Its ReadAt never returns bytes of another version.
type File interface {
	tensor.File
	// Path is the file's place as the user would write it, for messages.
	Path() string
	// Identity differs between any two versions of any two files.
	Identity() string
	ModTime() time.Time
	// ReadFull fills p, which lies within the file. It waits for a server only as long as ctx lasts.
	ReadFull(ctx context.Context, p []byte, offset int64) error
	// Check fails once the file is no longer what was opened.
	Check() error
	// Slice is [Mapping.Slice]. The caller calls Check first.
	Slice(offset, length int64) []byte
	// Pull is [Mapping.Pull].
	Pull(offset, length int64)
}

type localFile struct {
	*Mapping
	name, path string
	fd         int
	opened     unix.Stat_t
	abandoned  *atomic.Bool
	closed     atomic.Bool
	changed    atomic.Bool // for good, since a writer may put the old size and mtime back
}

func openLocal(name, path string, folder disk) (heldFile, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, errors.Unwrap(err) // the bare cause: callers name the file
	}
	f := &localFile{name: name, path: path, fd: int(file.Fd()), abandoned: folder.abandoned}
	if err = unix.Fstat(f.fd, &f.opened); err == nil && f.opened.Mode&unix.S_IFMT != unix.S_IFREG {
		err = fault.Malformed("not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	if folder.mapped {
		f.Mapping = NewMapping(file, f.opened.Size)
	} else {
		f.Mapping = NewMapping(file, 0)
	}
	// Readahead would pull in the tensor data that lies between headers.
	f.advise(unix.FADV_RANDOM)
	return f, nil
}

func (f *localFile) Name() string       { return f.name }
func (f *localFile) Path() string       { return f.path }
func (f *localFile) Size() int64        { return f.opened.Size }
func (f *localFile) ModTime() time.Time { return time.Unix(f.opened.Mtim.Unix()) }

// Identity holds ctime because a rewrite can restore size and mtime, but not that.
func (f *localFile) Identity() string {
	s := &f.opened
	return fmt.Sprintf("file(%d,%d,%d,%d,%d)", s.Dev, s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano())
}

// Check leaves ctime out: deleting or renaming the file changes it, and is harmless.
func (f *localFile) Check() error {
	if f.closed.Load() || f.abandoned.Load() {
		return os.ErrClosed
	}
	var now unix.Stat_t
	if err := unix.Fstat(f.fd, &now); err != nil {
		return err
	}
	if now.Size != f.opened.Size || now.Mtim != f.opened.Mtim {
		f.changed.Store(true)
	}
	if f.changed.Load() {
		return fault.Changed("the file was cut or rewritten while in use; mount or open it again")
	}
	return nil
}

// ReadAt checks after it reads: a writer sets mtime before its bytes show.
func (f *localFile) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.Mapping.ReadAt(p, offset)
	if err := f.Check(); err != nil {
		return 0, err
	}
	if errors.Is(err, io.EOF) && offset+int64(n) < f.Size() {
		return n, fault.Changed("the file ends before its size of %d bytes", f.Size())
	}
	return n, err
}

func (f *localFile) ReadFull(_ context.Context, p []byte, offset int64) error {
	_, err := f.ReadAt(p, offset)
	return err
}

func (f *localFile) headersRead(func(tensor.File) []int64) { f.advise(unix.FADV_SEQUENTIAL) }

func (f *localFile) Close() error {
	f.closed.Store(true)
	return f.Mapping.Close()
}

// advise is a hint, so its failure does not matter.
func (f *localFile) advise(advice int) { _ = unix.Fadvise(f.fd, 0, 0, advice) }
