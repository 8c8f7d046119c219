package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

type localFile struct {
	descriptor
	pages                pages
	name, path, absolute string
	hash                 string // what the hub gives for it, if it stands in for a file there
	opened               unix.Stat_t
	abandoned            *atomic.Bool
	changed              atomic.Bool // for good, since a writer may put the old size and mtime back
	isData               atomic.Bool // the headers have been read
}

func openLocal(name, path string, folder disk) (heldFile, error) {
	f := &localFile{name: name, path: path, absolute: path, abandoned: folder.abandoned}
	if !filepath.IsAbs(path) { // not cleaned: ".." after a linked folder is for the kernel to follow
		here, _ := os.Getwd()
		f.absolute = here + "/" + path
	}
	f.reopen = func() (*os.File, error) { return f.open(path, &f.opened) }
	if err := f.use(func(*os.File) error { return nil }); err != nil {
		return nil, err
	}
	if f.reopen = f.openAgain; folder.mapped {
		f.pages.size = f.opened.Size
	}
	return f, nil
}

func (f *localFile) open(path string, stat *unix.Stat_t) (*os.File, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, errors.Unwrap(err) // the bare cause: callers name the file
	}
	if err = unix.Fstat(int(file.Fd()), stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG {
		err = fault.Malformed("not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, f.advise(file)
}

func (f *localFile) openAgain() (*os.File, error) {
	var now unix.Stat_t
	file, err := f.open(f.absolute, &now)
	if err == nil && (now.Dev != f.opened.Dev || now.Ino != f.opened.Ino) {
		file.Close()
		err = fs.ErrNotExist
	}
	// Once closed, its inode may go to a new file. Only ctime then tells that from the old one for sure.
	if err == nil && now.Ctim != f.opened.Ctim {
		file.Close()
		return nil, fault.Changed("the file has changed, and the limit on open files (ulimit -n) was too low to hold on to it; mount or open it again")
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, tensor.ErrMalformed) {
		return nil, fault.Changed("the file was removed or replaced, and the limit on open files (ulimit -n) was too low to hold on to it; mount or open it again")
	} else if err != nil {
		return nil, err
	}
	return file, nil
}

// advise keeps readahead from pulling in the tensor data that lies between headers. It is a hint, and never fails.
func (f *localFile) advise(file *os.File) error {
	advice := unix.FADV_RANDOM
	if f.isData.Load() {
		advice = unix.FADV_SEQUENTIAL
	}
	_ = unix.Fadvise(int(file.Fd()), 0, 0, advice)
	return nil
}

func (f *localFile) Name() string                      { return f.name }
func (f *localFile) Path() string                      { return f.path }
func (f *localFile) Size() int64                       { return f.opened.Size }
func (f *localFile) ModTime() time.Time                { return time.Unix(f.opened.Mtim.Unix()) }
func (f *localFile) Slice(offset, length int64) []byte { return f.pages.slice(f, offset, length) }
func (f *localFile) Pull(offset, length int64)         { pull(f, offset, length) }
func (f *localFile) Check() error                      { return f.use(f.check) }
func (f *localFile) Close() error                      { return errors.Join(f.close(), f.pages.unmap()) }

// Identity holds ctime because a rewrite can restore size and mtime, but not that.
func (f *localFile) Identity() string {
	s := &f.opened
	return fmt.Sprintf("file(%d,%d,%d,%d,%d)", s.Dev, s.Ino, s.Size, s.Mtim.Nano(), s.Ctim.Nano())
}

// check leaves ctime out: deleting or renaming the file changes it, and is harmless.
func (f *localFile) check(file *os.File) error {
	if f.abandoned.Load() {
		return os.ErrClosed
	}
	var now unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &now); err != nil {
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
func (f *localFile) ReadAt(p []byte, offset int64) (n int, err error) {
	failure := f.use(func(file *os.File) error {
		n, err = file.ReadAt(p, offset)
		return f.check(file)
	})
	switch {
	case failure != nil:
		return 0, failure
	case errors.Is(err, io.EOF) && offset+int64(n) < f.Size():
		return n, fault.Changed("the file ends before its size of %d bytes", f.Size())
	}
	return n, err
}

func (f *localFile) ReadFull(_ context.Context, p []byte, offset int64) error {
	_, err := f.ReadAt(p, offset)
	return err
}

// IsLocal reports whether [Use] works on a file.
func IsLocal(file tensor.File) bool {
	_, is := file.(*localFile)
	return is
}

// Use lets work read a local file through its descriptor. Like ReadAt, it then fails if the file has changed.
func Use(file tensor.File, work func(*os.File) error) error {
	f := file.(*localFile)
	return f.use(func(file *os.File) error { return cmp.Or(work(file), f.check(file)) })
}

func (f *localFile) headersRead(func(tensor.File) []int64) {
	if !f.isData.Swap(true) {
		f.mu.RLock()
		defer f.mu.RUnlock()
		if f.file != nil {
			_ = f.advise(f.file)
		}
	}
}
