package writable

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"tensorfs/internal/fault"
	"tensorfs/internal/vfs/overlay"
)

// Create makes a file, and opens it for writing.
func (d *Folder) Create(ctx context.Context, at string, mode fs.FileMode) (*Handle, error) {
	// If a sidecar awaits the file, zeros of the right length would pass for a tensor. So it starts as a rewrite.
	d.mu.Lock()
	size, isAwaited := d.expectedSize(at)
	d.mu.Unlock()
	var rewrite *draft
	if isAwaited {
		err := d.withSpace(ctx, func() (err error) {
			rewrite, err = d.newDraft(mode, size)
			return err
		})
		if err != nil {
			return nil, err
		}
		rewrite.isRewrite = true
	}
	h, err := d.create(at, mode, rewrite)
	if err != nil && rewrite != nil {
		d.removeHidden(rewrite.hiddenFile)
	}
	return h, err
}

func (d *Folder) create(at string, mode fs.FileMode, rewrite *draft) (*Handle, error) {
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
	f := d.newFile(at)
	f.own = own
	f.draft = rewrite
	f.isDirty = rewrite != nil
	h := f.newHandle()
	h.began = rewrite
	f.addWriter(h)
	d.open[at] = f
	d.changed(at)
	return h, nil
}

// Find returns a handle that only refers to the file at a path, as O_PATH does. It does not wait for any data.
func (d *Folder) Find(at string) (*Handle, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f, err := d.fileAt(at)
	if err != nil {
		return nil, err
	}
	return f.newHandle(), nil
}

// newHandle needs folder.mu. The handle must have been counted in f.handles.
func (f *file) newHandle() *Handle {
	return &Handle{
		file:   f,
		isEdit: overlay.IsEdit(f.path),
		isData: path.Ext(f.path) == ".bin",
		closed: make(chan struct{}),
	}
}

// Open opens the handle's file again, with the flags of open(2), also if it has no path left.
// It fails with ESTALE if all handles of the file have been closed.
func (h *Handle) Open(ctx context.Context, flags int) (*Handle, error) {
	return h.reopen(func(opened *Handle) error {
		switch {
		case flags&os.O_TRUNC != 0:
			return opened.beginWriting(ctx, func() error { return opened.beginRewrite(true) })
		case flags&unix.O_ACCMODE != os.O_RDONLY:
			return opened.beginEditing(ctx, math.MaxInt64)
		}
		return opened.checkSource(ctx)
	})
}

// Clone is [Handle.Open] for a handle that only refers to the file, as that of [Folder.Find] does.
func (h *Handle) Clone() (*Handle, error) {
	return h.reopen(func(*Handle) error { return nil })
}

func (h *Handle) reopen(begin func(*Handle) error) (*Handle, error) {
	d := h.folder
	d.mu.Lock()
	if h.handles == 0 {
		d.mu.Unlock()
		return nil, unix.ESTALE
	}
	h.handles++
	opened := h.newHandle()
	d.mu.Unlock()
	if err := begin(opened); err != nil {
		_ = opened.Close()
		return nil, err
	}
	return opened, nil
}

// beginWriting runs begin, which makes h a writer, once earlier writers that have been closed are out of the way.
func (h *Handle) beginWriting(ctx context.Context, begin func() error) error {
	if err := acquire(ctx, h.opening); err != nil {
		return err
	}
	defer h.opening.Release(1)
	if err := awaitClosed(ctx, h.otherWriters()); err != nil {
		return err
	}
	return h.folder.withSpace(ctx, begin)
}

// withSpace runs work. If the disk is full, it frees what is only waiting to be freed, and runs work again.
func (d *Folder) withSpace(ctx context.Context, work func() error) error {
	err := work()
	if !fault.IsDiskFull(err) {
		return err
	}
	if err := awaitClosedWithin(ctx, d.allWriters(), fullTimeout); err != nil {
		return err
	}
	d.mu.Lock()
	d.snapshots.outdateAll()
	d.mu.Unlock()
	d.expireSnapshots(0)
	return work()
}

// beginEditing makes h a writer that starts from the file's bytes. If those must be copied, it copies at most keep.
func (h *Handle) beginEditing(ctx context.Context, keep int64) error {
	return h.beginWriting(ctx, func() error {
		h.releaseIdleSnapshots()
		hasJoined, err := h.joinWithoutCopy()
		if hasJoined || err != nil {
			return err
		}
		copied, err := h.copy(ctx, keep)
		if err != nil {
			return err
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		h.folder.mu.Lock()
		defer h.folder.mu.Unlock()
		h.draft = copied
		h.addWriter(h)
		return nil
	})
}

// releaseIdleSnapshots spares a writer the copy of a file that is held only by snapshots which nobody reads.
func (f *file) releaseIdleSnapshots() {
	d := f.folder
	d.mu.Lock()
	isHeld := false
	if f.own != nil {
		info, err := f.own.Stat()
		isHeld = err == nil && d.held.has(info)
	}
	if isHeld {
		d.snapshots.outdateAll()
	}
	d.mu.Unlock()
	if isHeld {
		d.expireSnapshots(snapshotLease)
	}
}

// joinWithoutCopy makes h a writer if others are writing the file already, or if it can be written in place.
func (h *Handle) joinWithoutCopy() (hasJoined bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	if len(h.writers) == 0 {
		if !h.mayWriteInPlace() {
			return false, nil
		}
		if err := fillHoles(h.own); err != nil {
			return false, err
		}
	}
	h.addWriter(h)
	return true, nil
}

// copy returns a draft with the file's first keep bytes. The file has no writer, so it cannot change meanwhile.
// The copy is no reflink, since a write to a shared block needs space that cannot be reserved.
func (h *Handle) copy(ctx context.Context, keep int64) (*draft, error) {
	info, err := h.Stat()
	if err != nil {
		return nil, err
	}
	size := min(info.Size, keep)
	copied, err := h.folder.newDraft(info.Mode.Perm(), size)
	if err != nil {
		return nil, err
	}
	var content io.ReaderAt = h.own
	if h.own == nil && size > 0 { // a tensor that cannot be read can still be replaced
		content, err = h.sourceContent(ctx)
	}
	if err == nil {
		err = copyBytes(ctx, copied.File, content, size)
	}
	if err != nil {
		h.folder.removeHidden(copied.hiddenFile)
		return nil, err
	}
	copied.written.add(0, size)
	return copied, nil
}

// copyBytes copies the first size bytes.
func copyBytes(ctx context.Context, to *os.File, from io.ReaderAt, size int64) error {
	buffer := make([]byte, min(size, bufferSize))
	for offset := int64(0); offset < size; offset += bufferSize {
		if offset > 0 {
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			default:
			}
		}
		chunk := buffer[:min(size-offset, bufferSize)]
		if n, err := from.ReadAt(chunk, offset); n < len(chunk) {
			return err
		}
		if _, err := to.WriteAt(chunk, offset); err != nil {
			return err
		}
	}
	return nil
}

// beginRewrite empties the file, and makes h a writer of the new draft. Unless needsSpace is set,
// it goes on without a reservation if the disk is full, since emptying a file is a way to free it.
func (h *Handle) beginRewrite(needsSpace bool) error {
	mode, size, err := h.planRewrite()
	if err != nil {
		return err
	}
	rewrite, err := h.folder.newDraft(mode, size)
	if fault.IsDiskFull(err) && !needsSpace {
		rewrite, err = h.folder.newDraft(mode, 0)
	}
	if err != nil {
		return err
	}
	rewrite.isRewrite = true

	h.mu.Lock()
	defer h.mu.Unlock()
	replaced := h.draft
	if replaced == nil || !replaced.isRewrite {
		err = h.publish(false) // what others have written so far must outlast a rewrite that fails
	}
	if err = errors.Join(err, h.failure); err != nil {
		h.folder.removeHidden(rewrite.hiddenFile)
		return err
	}
	h.confirm()
	h.replaceDraft(rewrite)
	return nil
}

// planRewrite returns the mode of a rewrite, and how many bytes to reserve for it.
func (h *Handle) planRewrite() (mode fs.FileMode, size int64, err error) {
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	info, err := h.info()
	size, isKnown := h.folder.expectedSize(h.path)
	if !isKnown && h.isEdit {
		size = info.Size
	}
	return info.Mode.Perm(), size, err
}

// replaceDraft puts h's rewrite in the place of the current draft, if there is one. It needs h.mu.
func (h *Handle) replaceDraft(rewrite *draft) {
	d := h.folder
	replaced := h.draft
	d.mu.Lock()
	for other := range h.writers {
		other.hasWritten = false
		if replaced != nil && other.began == replaced { // they share one file, as in a plain folder
			other.began = rewrite
		}
	}
	h.began = rewrite
	h.draft = rewrite
	h.addWriter(h)
	d.mu.Unlock()
	h.isDirty = true
	if replaced != nil {
		d.removeHidden(replaced.hiddenFile)
	}
}
