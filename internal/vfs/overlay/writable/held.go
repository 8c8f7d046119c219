package writable

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"tensorfs/internal/fault"
)

// A heldFile is one version of an own file of the overlay, as snapshots read it. It is a [source.File] that keeps
// no descriptor as a rule, since a snapshot can hold any number of them.
type heldFile struct {
	folder   *Folder
	name     string // its path when it was first held
	info     fs.FileInfo
	identity string
	refs     int // guarded by folder.mu

	mu     sync.RWMutex
	hidden string   // its name, once the path has something else or it has been copied
	opened *os.File // in place of hidden, where no link could be made
	inode  uint64   // that is expected there
}

// heldFiles are those that snapshots hold in place, without a copy. The folder's lock guards them.
type heldFiles struct {
	byPath  map[string]*heldFile // while they are still at that path
	byInode map[uint64]int       // how many of them have each inode
}

func inodeOf(info fs.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func (h *heldFiles) has(info fs.FileInfo) bool { return h.byInode[inodeOf(info)] > 0 }

// describeFile returns a heldFile that holds nothing yet.
func (d *Folder) describeFile(at string) (*heldFile, error) {
	info, err := os.Stat(d.diskPath(at))
	if err != nil {
		return nil, errors.Unwrap(err) // the bare cause: callers name the file
	}
	if !info.Mode().IsRegular() {
		return nil, fault.Malformed("not a regular file")
	}
	return &heldFile{folder: d, name: at, info: info, inode: inodeOf(info), identity: "held(" + rand.Text() + ")"}, nil
}

// hold keeps the own file at a path as it is, until it is released. It needs d.mu, as does releaseFile.
func (d *Folder) hold(at string) (*heldFile, error) {
	f := d.held.byPath[at]
	if f == nil {
		var err error
		f, err = d.describeFile(at)
		if err != nil {
			return nil, err
		}
		d.held.byPath[at] = f
		d.held.byInode[inodeOf(f.info)]++
	}
	f.refs++
	return f, nil
}

func (d *Folder) releaseFile(f *heldFile) {
	f.refs--
	if f.refs > 0 {
		return
	}
	if d.held.byPath[f.name] == f {
		delete(d.held.byPath, f.name)
	}
	inode := inodeOf(f.info)
	d.held.byInode[inode]--
	if d.held.byInode[inode] == 0 {
		delete(d.held.byInode, inode)
	}
	f.removeHidden()
}

func (f *heldFile) removeHidden() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.hidden != "" {
		_ = f.folder.root.Remove(f.hidden)
	}
	if f.opened != nil {
		_ = f.opened.Close()
	}
}

// preserve is called with d.mu before the own file at a path is moved, replaced or removed.
// If snapshots hold it, they get another way to reach it.
func (d *Folder) preserve(at string) (err error) {
	f := d.held.byPath[at]
	if f == nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	name := newHiddenName()
	isLinked := false
	if d.isRegular(at) {
		isLinked = d.root.Link(at, name) == nil // it fails on a full disk, and on some file systems
	}
	if isLinked {
		f.hidden = name
	} else {
		f.opened, err = os.Open(d.diskPath(at))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(d.held.byPath, at)
	return nil
}

// copyFrom gives f a copy of a file that is being written in place.
func (f *heldFile) copyFrom(ctx context.Context, original *os.File) error {
	d := f.folder
	copied, _, err := d.createHidden(0o600, f.Size())
	if err != nil {
		return err
	}
	var info fs.FileInfo
	err = copyBytes(ctx, copied.File, original, f.Size())
	if err == nil {
		info, err = copied.Stat()
	}
	if err != nil {
		d.removeHidden(copied)
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hidden = copied.name
	f.inode = inodeOf(info)
	return copied.Close()
}

// use runs work on the open file.
func (f *heldFile) use(work func(*os.File) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	file := f.opened
	if file == nil {
		at := f.name
		if f.hidden != "" {
			at = f.hidden
		}
		var err error
		file, err = os.Open(f.folder.diskPath(at))
		if err != nil {
			return errors.Unwrap(err)
		}
		defer file.Close()
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if inodeOf(info) != f.inode || info.Size() != f.Size() {
		return fault.Changed("the file was changed in the overlay's folder, and not through the mount")
	}
	return work(file)
}

func (f *heldFile) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.use(func(file *os.File) (err error) {
		n, err = file.ReadAt(p, offset)
		return err
	})
	return n, err
}

func (f *heldFile) ReadFull(_ context.Context, p []byte, offset int64) error {
	_, err := f.ReadAt(p, offset)
	return err
}

func (f *heldFile) Check() error                { return f.use(func(*os.File) error { return nil }) }
func (f *heldFile) Name() string                { return f.name }
func (f *heldFile) Path() string                { return f.folder.diskPath(f.name) }
func (f *heldFile) Identity() string            { return f.identity }
func (f *heldFile) Size() int64                 { return f.info.Size() }
func (f *heldFile) ModTime() time.Time          { return f.info.ModTime() }
func (*heldFile) MappedRange(_, _ int64) []byte { return nil }
func (*heldFile) Prefetch(_, _ int64)           {}
