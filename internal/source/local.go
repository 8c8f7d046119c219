package source

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/sys"
)

// localFile is a file of this machine.
type localFile struct {
	descriptor
	changes    changeDetector
	pages      pages
	name, path string
	hash       string // what the hub gives for it, if it stands in for a file there
	abandoned  *atomic.Bool
	isData     atomic.Bool // the headers have been read
}

func openLocal(name, path string, folder disk) (ownedFile, error) {
	f := &localFile{name: name, path: path, abandoned: folder.abandoned}
	f.changes.path = path
	if !filepath.IsAbs(path) { // not cleaned: ".." after a linked folder is for the kernel to follow
		here, _ := os.Getwd()
		f.changes.path = here + "/" + path
	}
	f.reopen = f.openFirst
	if err := f.use(func(*os.File) error { return nil }); err != nil {
		return nil, err
	}
	f.reopen = f.openAgain
	if folder.mapped {
		f.pages.size = f.Size()
	}
	return f, nil
}

// openRegular opens a regular file. Its errors do not name the file: the caller does.
func openRegular(path string) (*os.File, fileStatus, error) {
	// Without O_NONBLOCK, opening a FIFO would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, fileStatus{}, errors.Unwrap(err)
	}
	status, err := statusOf(file)
	if err == nil && status.attributes.mode&unix.S_IFMT != unix.S_IFREG {
		err = fault.Malformed("not a regular file")
	}
	if err != nil {
		file.Close()
		return nil, fileStatus{}, err
	}
	return file, status, nil
}

func (f *localFile) openFirst() (*os.File, error) {
	file, _, err := openRegular(f.path)
	if err != nil {
		return nil, err
	}
	f.advise(file)
	if err := f.changes.start(file); err != nil {
		f.changes.stop()
		file.Close()
		return nil, err
	}
	return file, nil
}

// openAgain opens a file that was closed because too many were open.
func (f *localFile) openAgain() (*os.File, error) {
	const cause = "the limit on open files (ulimit -n) was too low to hold on to it; mount or open it again"
	errGone := fault.Changed("the file was removed or replaced, and %s", cause)
	file, now, err := openRegular(f.changes.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, tensor.ErrMalformed):
		return nil, errGone
	case err != nil:
		return nil, err
	case !now.isSameFile(f.changes.opened):
		file.Close()
		return nil, errGone
	case !f.changes.canVouchFor(now):
		file.Close()
		return nil, fault.Changed("the file has changed, and %s", cause)
	}
	f.advise(file)
	return file, nil
}

// advise keeps readahead from prefetching in the tensor data that lies between headers.
func (f *localFile) advise(file *os.File) {
	if f.isData.Load() {
		sys.AdviseSequential(file)
	} else {
		sys.AdviseRandom(file)
	}
}

func (f *localFile) Name() string       { return f.name }
func (f *localFile) Path() string       { return f.path }
func (f *localFile) Size() int64        { return f.changes.opened.size }
func (f *localFile) Identity() string   { return f.changes.identity }
func (f *localFile) ModTime() time.Time { return time.Unix(0, f.changes.opened.mtime) }
func (f *localFile) MappedRange(offset, length int64) []byte {
	return f.pages.mappedRange(f, offset, length)
}
func (f *localFile) Prefetch(offset, length int64) { prefetch(f, offset, length) }
func (f *localFile) Check() error                  { return f.use(f.check) }

func (f *localFile) Close() error {
	err := f.close()
	f.changes.stop() // no check is under way now, or will be
	return errors.Join(err, f.pages.unmap())
}

func (f *localFile) check(file *os.File) error {
	if f.abandoned.Load() {
		return os.ErrClosed
	}
	return f.changes.check(file)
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
	if f.isData.Swap(true) {
		return
	}
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.file != nil {
		f.advise(f.file)
	}
}
