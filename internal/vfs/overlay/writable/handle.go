package writable

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/array"
	"tensorfs/internal/sys"
	"tensorfs/internal/vfs/tree"
)

// A Handle is one open of a file, which any number of descriptors and mappings may share.
// It is safe for concurrent use until Close.
type Handle struct {
	*file
	isEdit bool // the file could change the model, by the path that it was opened at
	isData bool // that path was a .bin
	source atomic.Pointer[array.Reader]
	closed chan struct{}

	// These are guarded by file.mu.
	began      *draft // the rewrite that it has begun; it changes under folder.mu too
	hasWritten bool   // since the last rewrite began
	wasFlushed bool
	// mayBeClosedAt is when the last descriptor or mapping may have gone. It is zero while one is known to be left.
	mayBeClosedAt time.Time
	failure       error // why its draft was discarded
}

// Stat describes the file.
func (h *Handle) Stat() (Info, error) {
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	return h.info()
}

// IsData reports whether the file was a .bin when it was opened.
func (h *Handle) IsData() bool { return h.isData }

// checkSource checks and decodes the source's tensor, if the handle is going to read that.
func (h *Handle) checkSource(ctx context.Context) error {
	h.mu.RLock()
	isSources := h.current() == nil
	h.mu.RUnlock()
	if !isSources {
		return nil
	}
	_, err := h.sourceContent(ctx)
	return err
}

// sourceContent returns the bytes of the source's file. It may wait for a download, so the caller holds no lock.
func (h *Handle) sourceContent(ctx context.Context) (*io.SectionReader, error) {
	d := h.folder
	if d.paths.Kind(h.node) != tree.Data {
		return d.paths.Text(h.node), nil
	}
	if h.source.Load() == nil {
		reader, err := d.base.Store().Open(ctx, d.paths.Array(h.node))
		if err != nil {
			return nil, err
		}
		if !h.source.CompareAndSwap(nil, reader) {
			_ = reader.Close()
		}
	}
	return h.source.Load().Section(ctx), nil
}

// Read returns the bytes from offset, up to len(buffer) or the file's end. They are in buffer,
// or in a mapping of the source that only the kernel may read.
func (h *Handle) Read(ctx context.Context, buffer []byte, offset int64) ([]byte, error) {
	h.mu.RLock()
	if current := h.current(); current != nil {
		defer h.mu.RUnlock()
		n, err := current.ReadAt(buffer, offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return buffer[:n], err
	}
	h.mu.RUnlock()
	return h.readSource(ctx, buffer, offset)
}

func (h *Handle) readSource(ctx context.Context, buffer []byte, offset int64) ([]byte, error) {
	content, err := h.sourceContent(ctx)
	if err != nil || offset >= content.Size() {
		return nil, err
	}
	buffer = buffer[:min(int64(len(buffer)), content.Size()-offset)]
	if reader := h.source.Load(); reader != nil {
		if data, err := reader.MappedRange(ctx, offset, int64(len(buffer))); data != nil || err != nil {
			return data, err
		}
	}
	if n, err := content.ReadAt(buffer, offset); n < len(buffer) {
		return nil, err
	}
	return buffer, nil
}

// change runs edit with the file's lock and size. A draft that could not take the edit is discarded.
func (h *Handle) change(edit func(size int64) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != nil {
		return h.failure
	}
	if !h.writers[h] {
		return unix.EBADF
	}
	size, err := sizeOf(h.current())
	if err == nil {
		err = edit(size)
	}
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL) { // nothing has happened
		return err
	}
	if err != nil && h.draft != nil {
		return h.fail(err)
	}
	h.isDirty = true
	h.hasWritten = true
	return err
}

// Write writes all of data at offset, for a descriptor.
func (h *Handle) Write(data []byte, offset int64) error {
	return h.change(func(size int64) error {
		h.mayBeClosedAt = time.Time{}
		return h.writeAt(data, offset, size)
	})
}

// WriteBack is [Handle.Write] for what was written through a mapping, which can outlast all descriptors.
func (h *Handle) WriteBack(data []byte, offset int64) error {
	return h.change(func(size int64) error {
		if h.wasFlushed {
			h.mayBeClosedAt = time.Now()
		}
		return h.writeAt(data, offset, size)
	})
}

func (h *Handle) writeAt(data []byte, offset, size int64) error {
	end := offset + int64(len(data))
	if end > size {
		if err := h.resize(h, size, end, offset); err != nil {
			return err
		}
	}
	if _, err := h.current().WriteAt(data, offset); err != nil {
		return err
	}
	if h.draft != nil {
		h.draft.written.add(offset, end)
	}
	return nil
}

// Truncate cuts or lengthens the file. Emptying it begins a rewrite, as O_TRUNC does.
func (h *Handle) Truncate(ctx context.Context, newSize int64) error {
	return h.asWriter(ctx, newSize, func(w *Handle) error {
		if newSize == 0 {
			return w.beginRewrite(false)
		}
		return w.change(func(size int64) error {
			if newSize != size {
				if err := w.resize(w, size, newSize, newSize); err != nil {
					return err
				}
			}
			if w.draft != nil && newSize <= size { // this frees the space past the end too
				w.draft.reserved = min(w.draft.reserved, newSize)
				w.draft.written.truncate(newSize)
			}
			return w.current().Truncate(newSize)
		})
	})
}

// Allocate is fallocate(2).
func (h *Handle) Allocate(mode uint32, offset, length int64) error {
	return h.change(func(size int64) error {
		if end := offset + length; end > size && mode&sys.KeepSize == 0 {
			if err := h.resize(h, size, end, min(offset, end)); err != nil {
				return err
			}
		}
		if err := sys.Allocate(h.current(), mode, offset, length); err != nil {
			return err
		}
		return fillHoles(h.current()) // it may have punched one
	})
}

// SetAttributes gives the file a mode or a time, where they are not nil.
func (h *Handle) SetAttributes(ctx context.Context, mode *fs.FileMode, modified *time.Time) error {
	info, err := h.Stat()
	if err != nil || modified == nil && (mode == nil || *mode == info.Mode.Perm()) {
		return err
	}
	return h.asWriter(ctx, math.MaxInt64, func(w *Handle) error {
		var refusal error // no reason to discard a draft
		err := w.change(func(int64) error {
			refusal = setAttributes(w.current(), mode, modified)
			return nil
		})
		return errors.Join(err, refusal)
	})
}

func setAttributes(file *os.File, mode *fs.FileMode, modified *time.Time) error {
	if mode != nil {
		if err := file.Chmod(*mode); err != nil {
			return err
		}
	}
	if modified != nil {
		return sys.SetModTime(file, *modified)
	}
	return nil
}

// asWriter runs work on h if that was opened for writing, and else on a writer that is opened for the purpose.
// keep is as for [Handle.beginEditing].
func (h *Handle) asWriter(ctx context.Context, keep int64, work func(*Handle) error) error {
	h.mu.RLock()
	isWriter := h.writers[h] || h.failure != nil
	h.mu.RUnlock()
	if isWriter {
		return work(h)
	}
	writer, err := h.reopen(func(opened *Handle) error { return opened.beginEditing(ctx, keep) })
	if err != nil {
		return err
	}
	err = work(writer)
	return errors.Join(err, writer.Close())
}

// HasFailed reports whether the handle's draft was discarded. The file then has its earlier bytes and size again,
// and whoever caches it must forget what was written.
func (h *Handle) HasFailed() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.failure != nil
}

// HasDraft reports whether the handle is writing a draft, which may be published only when the handle is closed.
func (h *Handle) HasDraft() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.writers[h] && h.draft != nil
}

// IsRewriting reports whether the handle has begun a rewrite of one of the model's files, and that is not published.
func (h *Handle) IsRewriting() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.isRewriting()
}

func (h *Handle) isRewriting() bool { return h.isEdit && h.draft != nil && h.began == h.draft }

var errWriterKilled = errors.New("its writer was killed before it had finished, so the file stays as it was")

// Abandon is for a handle whose writer was killed. If it is rewriting, its draft is discarded, and the error says so.
// The handle must still be closed.
func (h *Handle) Abandon() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.isRewriting() {
		return nil
	}
	return h.fail(errWriterKilled)
}

// Flush is for each close of a descriptor, which may or may not be the handle's last.
func (h *Handle) Flush() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.writers[h] {
		return h.failure
	}
	err := h.publishIfComplete()
	h.wasFlushed = true
	h.mayBeClosedAt = time.Now()
	return err
}

// Sync puts the file on the disk, under its name. It publishes a draft, unless that is another handle's rewrite.
func (h *Handle) Sync(ctx context.Context) error {
	if err := awaitClosed(ctx, h.otherWriters()); err != nil {
		return err
	}
	if err := h.syncData(); err != nil {
		return err
	}
	h.folder.mu.Lock()
	at := h.path
	h.folder.mu.Unlock()
	return h.folder.syncNames(path.Dir(at))
}

func (h *Handle) syncData() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failure != nil {
		return h.failure
	}
	h.mayBeClosedAt = time.Time{}
	isBystander := h.isBeingRewritten(h) && h.began != h.draft && !h.hasWritten
	if h.draft != nil && h.isDirty && !isBystander {
		if err := h.draft.Sync(); err != nil {
			return h.fail(err)
		}
	} else if h.own != nil {
		if err := h.own.Sync(); err != nil {
			return err
		}
	}
	if isBystander {
		return nil
	}
	h.confirm()
	return h.publish(false)
}

// errAborted is for the writers of an aborted draft.
var errAborted = errors.New("the file was still open when the mount ended, and what was written to it is discarded")

// Abort discards the draft of a handle whose program may not have finished. The handle must still be closed.
func (h *Handle) Abort() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.writers[h] && h.draft != nil {
		_ = h.fail(errAborted)
	}
}

// Close ends the handle, once its last descriptor and mapping are gone. What it has written is published,
// at whatever size, unless another handle is still rewriting the file.
func (h *Handle) Close() error {
	defer close(h.closed)
	err := h.endWriting()
	if reader := h.source.Load(); reader != nil {
		_ = reader.Close()
	}
	return errors.Join(err, h.release())
}

func (h *Handle) endWriting() (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.writers[h] {
		return nil
	}
	if !h.isBeingRewritten(h) {
		err = h.publish(false)
	}
	if h.rollback != nil && h.rollback.draft == h.began {
		h.confirm()
	}
	if len(h.writers) == 1 {
		h.discard() // a copy that nobody has changed
	}
	h.folder.mu.Lock()
	defer h.folder.mu.Unlock()
	h.removeWriter(h)
	return err
}
