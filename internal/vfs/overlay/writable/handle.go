package writable

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Handle is one open of a file. It is safe for concurrent use until Close.
type Handle struct {
	*file
	began *draft // if it was opened with O_TRUNC
}

// Create makes a file, and opens it.
func (d *Folder) Create(at string, mode fs.FileMode) (*Handle, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.prepareNew(at); err != nil {
		return nil, err
	}
	own, err := d.root.OpenFile(at, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	_ = own.Chmod(mode) // the caller's umask counts, and not the server's
	d.open[at] = &file{folder: d, path: at, users: 1, own: own}
	d.changed(at)
	return &Handle{file: d.open[at]}, nil
}

// Find returns a handle that only holds on to the file at a path, as O_PATH does. It does not wait for any data.
func (d *Folder) Find(at string) (*Handle, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open[at] == nil {
		p, err := d.locate(at)
		if err == nil && d.isFolder(p) {
			err = unix.EISDIR
		}
		f := &file{folder: d, node: p.node, path: at}
		if err == nil && p.own != nil {
			err = f.openOwn(p.own)
		}
		if err != nil {
			return nil, err
		}
		d.open[at] = f
	}
	d.open[at].users++
	return &Handle{file: d.open[at]}, nil
}

// Reopen opens the handle's file with the flags of open(2), also if it has no path left. That copies nothing.
func (h *Handle) Reopen(ctx context.Context, flags int) (*Handle, error) {
	h.folder.mu.Lock()
	if h.users == 0 {
		h.folder.mu.Unlock()
		return nil, unix.ESTALE
	}
	h.users++
	h.folder.mu.Unlock()
	opened := &Handle{file: h.file}
	if err := opened.begin(ctx, flags); err != nil {
		_ = opened.Close()
		return nil, err
	}
	return opened, nil
}

func (f *file) openOwn(info fs.FileInfo) (err error) {
	if !info.Mode().IsRegular() {
		return unix.EINVAL
	}
	if itself, err := f.folder.root.Lstat(f.path); err == nil && itself.Mode().IsRegular() && itself.Sys().(*syscall.Stat_t).Nlink == 1 {
		if f.own, err = f.folder.root.OpenFile(f.path, os.O_RDWR, 0); err == nil {
			return nil
		}
	}
	f.own, err = os.Open(f.folder.dir + "/" + f.path)
	f.isLink = true
	return err
}

func (h *Handle) begin(ctx context.Context, flags int) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case flags&unix.O_PATH != 0:
		return nil
	case flags&os.O_TRUNC != 0 && h.draft != nil:
		h.began = h.draft
		return h.draft.Truncate(0)
	case flags&os.O_TRUNC != 0:
		if h.began, err = h.newDraft(); err == nil {
			h.setDraft(h.began)
		}
		return err
	case flags&unix.O_ACCMODE != os.O_RDONLY && h.needsCopy():
		// What is written through a mapping arrives after its writer has gone on, so tell it now.
		var disk unix.Statfs_t
		if info, err := h.info(); err == nil && unix.Statfs(h.folder.dir, &disk) == nil && disk.Blocks > 0 && uint64(info.Size) > disk.Bfree*uint64(disk.Frsize) {
			return fmt.Errorf("the overlay's disk has no room for a copy of its %d bytes: %w", info.Size, unix.ENOSPC)
		}
	}
	return h.openSource(ctx)
}

// Stat describes the file.
func (h *Handle) Stat() (Info, error) {
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	return h.info()
}

// Read returns the bytes from offset, up to len(buffer) or the file's end: in buffer, or as a slice of a mapping that is only for the kernel to read.
func (h *Handle) Read(ctx context.Context, buffer []byte, offset int64) ([]byte, error) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	content, err := h.content(ctx)
	if err != nil || offset >= content.Size() {
		return nil, err
	}
	buffer = buffer[:min(int64(len(buffer)), content.Size()-offset)]
	if h.current() == nil && h.reader != nil {
		if data, err := h.reader.MappedRange(ctx, offset, int64(len(buffer))); data != nil || err != nil {
			return data, err
		}
	}
	n, err := content.ReadAt(buffer, offset)
	if err == io.EOF { //nolint:errorlint // a broken connection wraps it
		err = nil
	}
	return buffer[:n], err
}

// change runs edit on the overlay's file, which first gets the file's first keep bytes if it is not there yet.
func (h *Handle) change(ctx context.Context, keep int64, edit func(*os.File) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.began != nil && h.began.failure != nil {
		return h.began.failure
	}
	if h.needsCopy() {
		if err := h.copyUp(ctx, keep); err != nil {
			return err
		}
	}
	err := edit(h.current())
	if n := h.draft; n != nil {
		if n.isWritten.Store(true); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			defer func() { _ = h.openSource(ctx) }() // for those who read on
			return h.discard(n, err)
		}
		n.isClosed.Store(false)
		return err
	}
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	h.folder.changed(h.path)
	return err
}

// Write writes all of data at offset.
func (h *Handle) Write(ctx context.Context, data []byte, offset int64) error {
	return h.change(ctx, math.MaxInt64, func(own *os.File) error {
		_, err := own.WriteAt(data, offset)
		return err
	})
}

// Truncate cuts or lengthens the file.
func (h *Handle) Truncate(ctx context.Context, size int64) error {
	return h.change(ctx, size, func(own *os.File) error { return own.Truncate(size) })
}

// Allocate is fallocate(2).
func (h *Handle) Allocate(ctx context.Context, mode uint32, offset, length int64) error {
	return h.change(ctx, math.MaxInt64, func(own *os.File) error { return unix.Fallocate(int(own.Fd()), mode, offset, length) })
}

// SetAttributes gives the file a mode or a time, where they are not nil.
func (h *Handle) SetAttributes(ctx context.Context, mode *fs.FileMode, modified *time.Time) error {
	if info, err := h.Stat(); err != nil || modified == nil && (mode == nil || *mode == info.Mode.Perm()) {
		return err
	}
	return h.change(ctx, math.MaxInt64, func(own *os.File) (err error) {
		if mode != nil {
			err = own.Chmod(*mode)
		}
		if err == nil && modified != nil {
			err = os.Chtimes(fmt.Sprint("/proc/self/fd/", own.Fd()), time.Time{}, *modified)
		}
		return err
	})
}

// Flush is for each close of a descriptor. A shell closes one before anything is written, so an empty draft waits.
func (h *Handle) Flush() error {
	if h.began == nil {
		return nil
	} else if !h.began.isWritten.Load() {
		h.began.isClosed.Store(true)
		return nil
	}
	return h.finish(h.began)
}

func (h *Handle) finish(n *draft) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draft == n {
		return h.publish(n)
	}
	return n.failure
}

// Sync puts the file on the disk, under its name.
func (h *Handle) Sync() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.began != nil && h.began.failure != nil {
		return h.began.failure
	}
	if current := h.current(); current != nil {
		err = current.Sync()
	}
	if n := h.draft; n != nil && err != nil {
		return h.discard(n, err)
	} else if n != nil {
		err = h.publish(n)
	}
	h.folder.mu.Lock()
	at := h.path
	h.folder.mu.Unlock()
	return errors.Join(err, h.folder.Sync(path.Dir(at)))
}

// Close ends the handle.
func (h *Handle) Close() (err error) {
	if h.began != nil {
		err = h.finish(h.began)
	}
	d := h.folder
	d.mu.Lock()
	if h.users--; h.users > 0 {
		d.mu.Unlock()
		return err
	}
	delete(d.open, h.path)
	d.mu.Unlock()
	return errors.Join(err, h.close())
}
