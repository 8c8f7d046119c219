//go:build linux && !portable

package fs

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/overlay/writable"
)

// writeOpcode is FUSE_WRITE.
const writeOpcode = 16

// writableFileSystem adds the requests that change files. Those files always go through the page cache, which mmap
// needs. The kernel passes each write on at once, and what was written through a mapping at msync, munmap or close.
type writableFileSystem struct {
	*fileSystem
	folder *writable.Folder
	server *fuse.Server
	pin    mountPin

	// naming keeps a path the same from when it is worked out until it is used. Changes of names lock it exclusively.
	naming sync.RWMutex
	mu     sync.Mutex
	open   map[uint64][]*openFile // by node id, which is all that a removed file has
	dirty  map[uint64]bool        // the kernel may hold pages of a write that failed
}

func newWritableFileSystem(f *fileSystem) *writableFileSystem {
	return &writableFileSystem{
		fileSystem: f, folder: f.core.Overlay(), open: map[uint64][]*openFile{}, dirty: map[uint64]bool{},
		pin: mountPin{files: map[*openFile]bool{}},
	}
}

func (w *writableFileSystem) Init(server *fuse.Server) {
	w.server = server
	w.fileSystem.Init(server)
}

// OnUnmount finds files still open if the connection was cut, as by umount -f. Their writers may not have finished.
func (w *writableFileSystem) OnUnmount() {
	for _, files := range w.open {
		for _, file := range files {
			file.handle.Abort()
		}
	}
	w.pin.release()
	w.fileSystem.OnUnmount()
}

// invalidationTimeout bounds the wait for the kernel to drop a file's pages.
// It cannot drop a page that is locked for the request which is being answered.
const invalidationTimeout = 200 * time.Millisecond

// invalidate makes the kernel forget the pages and the size of a file, also for those who have it open.
func (w *writableFileSystem) invalidate(id uint64) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.server.InodeNotify(id, 0, 0)
	}()
	select {
	case <-done:
	case <-time.After(invalidationTimeout):
	}
}

// onHandle answers a request about a file, which is open unless fh is 0.
func (w *writableFileSystem) onHandle(
	interrupt <-chan struct{}, in *fuse.InHeader, fh uint64, work func(context.Context, *writable.Handle) error,
) fuse.Status {
	file := w.files.get(fh)
	if file == nil {
		file = &openFile{id: in.NodeId}
	}
	status := w.onFile(interrupt, in, file, func(ctx context.Context) error { return work(ctx, file.handle) })
	if file.handle != nil {
		w.pin.set(file, file.handle.HasDraft())
	}
	if status.Ok() {
		return status
	}
	w.mu.Lock()
	wasDirty := w.dirty[in.NodeId]
	w.dirty[in.NodeId] = true
	w.mu.Unlock()
	// Once is enough for a run of failed writes. Closing the file does it again, for what they have left.
	if file.handle != nil && file.handle.HasFailed() && (!wasDirty || in.Opcode != writeOpcode) {
		w.invalidate(in.NodeId)
	}
	return status
}

func (w *writableFileSystem) anyOpen(id uint64) *writable.Handle {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.open[id]) == 0 {
		return nil
	}
	return w.open[id][0].handle
}

// find returns a handle that refers to the file that the kernel means by an id, whatever has happened to its name.
func (w *writableFileSystem) find(id uint64) (*writable.Handle, error) {
	if file := w.anyOpen(id); file != nil {
		if h, err := file.Clone(); !errors.Is(err, unix.ESTALE) {
			return h, err
		}
	}
	w.naming.RLock()
	defer w.naming.RUnlock()
	ref, err := w.refOf(id)
	if err != nil {
		return nil, err
	}
	return w.folder.Find(ref.Path)
}

func (w *writableFileSystem) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !w.isMutable(in.NodeId) {
		return w.fileSystem.Open(interrupt, in, out)
	}
	return w.onHandle(interrupt, &in.InHeader, 0, func(ctx context.Context, _ *writable.Handle) error {
		found, err := w.find(in.NodeId)
		if err != nil {
			return err
		}
		defer found.Close()
		h, err := found.Open(ctx, int(in.Flags))
		if err == nil {
			w.opened(h, in.NodeId, in.Pid, out)
		}
		return err
	})
}

func (w *writableFileSystem) opened(h *writable.Handle, id uint64, thread uint32, out *fuse.OpenOut) {
	file := &openFile{File: w.core.Adopt(h), id: id, handle: h}
	out.Fh = w.files.add(file)
	w.pin.set(file, h.HasDraft())
	w.recordWriter(out.Fh, thread)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.dirty[id] {
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	delete(w.dirty, id)
	w.open[id] = append(w.open[id], file)
}

func (w *writableFileSystem) Release(interrupt <-chan struct{}, in *fuse.ReleaseIn) {
	file := w.files.get(in.Fh)
	w.mu.Lock()
	w.open[file.id] = slices.DeleteFunc(w.open[file.id], func(other *openFile) bool { return other == file })
	if len(w.open[file.id]) == 0 {
		delete(w.open, file.id)
	}
	w.mu.Unlock()
	w.fileSystem.Release(interrupt, in)
	w.pin.set(file, false)
}

// recordWriter follows a request that has opened or changed a file, which is open unless fh is 0.
func (w *writableFileSystem) recordWriter(fh uint64, thread uint32) {
	if file := w.files.get(fh); file != nil && file.handle.IsRewriting() {
		file.writer.record(thread)
	}
}

func (w *writableFileSystem) Write(interrupt <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	status := w.onHandle(interrupt, &in.InHeader, in.Fh, func(_ context.Context, h *writable.Handle) error {
		if in.WriteFlags&fuse.WRITE_CACHE != 0 {
			return h.WriteBack(data, int64(in.Offset))
		}
		defer w.recordWriter(in.Fh, in.Pid)
		return h.Write(data, int64(in.Offset))
	})
	return uint32(len(data)), status
}

func (w *writableFileSystem) Fallocate(interrupt <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return w.onHandle(interrupt, &in.InHeader, in.Fh, func(_ context.Context, h *writable.Handle) error {
		return h.Allocate(in.Mode, int64(in.Offset), int64(in.Length))
	})
}

// Flush never answers ENOSYS, after which the kernel would send none for any file.
func (w *writableFileSystem) Flush(interrupt <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !w.isMutable(in.NodeId) {
		return fuse.OK
	}
	return w.onHandle(interrupt, &in.InHeader, in.Fh, func(_ context.Context, h *writable.Handle) error {
		if err := h.Flush(); err != nil {
			return err
		}
		if h.IsRewriting() && w.files.get(in.Fh).writer.wasKilled(in.Pid) {
			return h.Abandon()
		}
		if h.HasDraft() {
			w.pin.allowUnmount()
		}
		return nil
	})
}

func (w *writableFileSystem) Fsync(interrupt <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if !w.isMutable(in.NodeId) {
		return fuse.OK
	}
	return w.onHandle(interrupt, &in.InHeader, in.Fh, func(ctx context.Context, h *writable.Handle) error {
		return h.Sync(ctx)
	})
}

func (w *writableFileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if h := w.anyOpen(in.NodeId); h != nil {
		if info, err := h.Stat(); err == nil {
			out.Attr = w.attributes(in.NodeId, vfs.OverlayInfo(info))
			return fuse.OK
		}
	}
	w.naming.RLock()
	defer w.naming.RUnlock()
	return w.fileSystem.GetAttr(interrupt, in, out)
}

func (w *writableFileSystem) SetAttr(interrupt <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if !w.isMutable(in.NodeId) {
		return fuse.EROFS
	}
	user, hasUser := in.GetUID()
	group, hasGroup := in.GetGID()
	if hasUser && user != w.owner.Uid || hasGroup && group != w.owner.Gid {
		return fuse.EPERM // all files are the mount's owner's
	}
	fh, _ := in.GetFh()
	status := w.onHandle(interrupt, &in.InHeader, fh, func(ctx context.Context, h *writable.Handle) error {
		if h != nil {
			defer w.recordWriter(fh, in.Pid)
			return setFileAttributes(ctx, h, in)
		}
		found, err := w.find(in.NodeId)
		if errors.Is(err, unix.EISDIR) {
			return w.setFolderAttributes(in)
		}
		if err != nil {
			return err
		}
		defer found.Close()
		return setFileAttributes(ctx, found, in)
	})
	if !status.Ok() {
		return status
	}
	return w.GetAttr(interrupt, &fuse.GetAttrIn{InHeader: in.InHeader}, out)
}

// modeAndTime returns what a request sets, and nil for what it leaves as it is.
func modeAndTime(in *fuse.SetAttrIn) (mode *os.FileMode, modified *time.Time) {
	if bits, isGiven := in.GetMode(); isGiven {
		mode = new(os.FileMode(bits).Perm())
	}
	if when, isGiven := in.GetMTime(); isGiven {
		modified = &when
	}
	return mode, modified
}

func setFileAttributes(ctx context.Context, h *writable.Handle, in *fuse.SetAttrIn) error {
	if size, isGiven := in.GetSize(); isGiven {
		if err := h.Truncate(ctx, int64(size)); err != nil {
			return err
		}
	}
	mode, modified := modeAndTime(in)
	return h.SetAttributes(ctx, mode, modified)
}

func (w *writableFileSystem) setFolderAttributes(in *fuse.SetAttrIn) error {
	path, err := w.inodes.path(in.NodeId, "")
	if err != nil {
		return err
	}
	mode, modified := modeAndTime(in)
	return w.folder.SetAttributes(path, mode, modified)
}

func (w *writableFileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var disk syscall.Statfs_t
	err := syscall.Statfs(w.folder.Dir(), &disk)
	out.FromStatfsT(&disk)
	return fuse.ToStatus(err)
}
