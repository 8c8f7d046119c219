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

	"tensorfs/internal/vfs/overlay/writable"
)

// writes answers the kernel for a writable mount. Its files always go through the page cache, which mmap needs.
// The kernel passes each write on at once, and what was written through a mapping at msync, munmap or close.
type writes struct {
	changing
	edited *edited
	files  handles[*openFile]

	// naming keeps a path the same from when it is worked out until it is used. Changes of names hold it alone.
	naming sync.RWMutex
	mu     sync.Mutex
	open   map[uint64][]*openFile // by node id, which is all that a removed file has
	dirty  map[uint64]bool        // the kernel may hold pages of a write that failed
}

type openFile struct {
	*writable.Handle
	id uint64
}

func newWrites(f *fileSystem, folder *writable.Folder) *writes {
	e := &edited{fileSystem: f, folder: folder}
	return &writes{changing: changing{fileSystem: f, namespace: e, inodes: newInodes()}, edited: e, open: map[uint64][]*openFile{}, dirty: map[uint64]bool{}}
}

func (w *writes) OnUnmount() {
	for _, file := range w.files.takeAll() {
		_ = file.Close()
	}
	w.edited.close()
	w.changing.OnUnmount()
}

// with runs work on an open file.
func (w *writes) with(cancel <-chan struct{}, in *fuse.InHeader, handle uint64, work func(context.Context, *openFile) error) fuse.Status {
	ctx := w.newRequest(cancel, in.Pid)
	defer ctx.answer()
	err := work(ctx, w.files.get(handle))
	if err == nil {
		return fuse.OK
	}
	w.mu.Lock()
	w.dirty[in.NodeId] = true
	w.mu.Unlock()
	path, _ := w.inodes.path(in.NodeId, "")
	return w.refuse(ctx, path, err)
}

func (w *writes) anyOpen(id uint64) *openFile {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.open[id]) == 0 {
		return nil
	}
	return w.open[id][0]
}

// openID opens the file that the kernel means by an id, whatever has happened to its name.
func (w *writes) openID(ctx context.Context, id uint64, flags int) (*writable.Handle, error) {
	if file := w.anyOpen(id); file != nil {
		if h, err := file.Reopen(ctx, flags); !errors.Is(err, unix.ESTALE) {
			return h, err
		}
	}
	w.naming.RLock()
	path, err := w.inodes.path(id, "")
	var found *writable.Handle
	if err == nil {
		found, err = w.edited.folder.Find(path)
	} else {
		err = unix.ESTALE // another file may have its name by now
	}
	w.naming.RUnlock()
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return found.Reopen(ctx, flags)
}

func (w *writes) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !isChanging(in.NodeId) {
		return w.changing.Open(cancel, in, out)
	}
	return w.with(cancel, &in.InHeader, 0, func(ctx context.Context, _ *openFile) error {
		h, err := w.openID(ctx, in.NodeId, int(in.Flags))
		if err == nil {
			w.opened(h, in.NodeId, out)
		}
		return err
	})
}

func (w *writes) opened(h *writable.Handle, id uint64, out *fuse.OpenOut) {
	file := &openFile{h, id}
	w.mu.Lock()
	defer w.mu.Unlock()
	if out.Fh = w.files.add(file); !w.dirty[id] {
		out.OpenFlags = fuse.FOPEN_KEEP_CACHE
	}
	delete(w.dirty, id)
	w.open[id] = append(w.open[id], file)
}

func (w *writes) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	if !isChanging(in.NodeId) {
		w.changing.Release(cancel, in)
		return
	}
	w.with(cancel, &in.InHeader, in.Fh, func(_ context.Context, file *openFile) error {
		w.files.take(in.Fh)
		w.mu.Lock()
		if w.open[file.id] = slices.DeleteFunc(w.open[file.id], func(other *openFile) bool { return other == file }); len(w.open[file.id]) == 0 {
			delete(w.open, file.id)
		}
		w.mu.Unlock()
		return file.Close()
	})
}

func (w *writes) Read(cancel <-chan struct{}, in *fuse.ReadIn, buffer []byte) (reply fuse.ReadResult, _ fuse.Status) {
	if !isChanging(in.NodeId) {
		return w.changing.Read(cancel, in, buffer)
	}
	status := w.with(cancel, &in.InHeader, in.Fh, func(ctx context.Context, file *openFile) error {
		data, err := file.Read(ctx, buffer[:in.Size], int64(in.Offset))
		if err == nil {
			w.journal.bytesServed.Add(int64(len(data)))
			reply = fuse.ReadResultData(data)
		}
		return err
	})
	return reply, status
}

func (w *writes) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), w.with(cancel, &in.InHeader, in.Fh, func(ctx context.Context, file *openFile) error { return file.Write(ctx, data, int64(in.Offset)) })
}

func (w *writes) Fallocate(cancel <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return w.with(cancel, &in.InHeader, in.Fh, func(ctx context.Context, file *openFile) error {
		return file.Allocate(ctx, in.Mode, int64(in.Offset), int64(in.Length))
	})
}

// Flush never answers ENOSYS, after which the kernel would send none for any file.
func (w *writes) Flush(cancel <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if !isChanging(in.NodeId) {
		return fuse.OK
	}
	return w.with(cancel, &in.InHeader, in.Fh, func(_ context.Context, file *openFile) error { return file.Flush() })
}

func (w *writes) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	if !isChanging(in.NodeId) {
		return fuse.OK
	}
	return w.with(cancel, &in.InHeader, in.Fh, func(_ context.Context, file *openFile) error { return file.Sync() })
}

func (w *writes) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if file := w.anyOpen(in.NodeId); file != nil {
		if info, err := file.Stat(); err == nil {
			e := entryOf(info)
			out.Attr = w.attributes(in.NodeId, e.mode, e.size, e.modified)
			return fuse.OK
		}
	}
	w.naming.RLock()
	defer w.naming.RUnlock()
	if _, err := w.inodes.path(in.NodeId, ""); err != nil && isChanging(in.NodeId) {
		return stale // another file may have its name by now
	}
	return w.changing.GetAttr(cancel, in, out)
}

func (w *writes) SetAttr(cancel <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if !isChanging(in.NodeId) {
		return fuse.EROFS
	}
	user, hasUser := in.GetUID()
	if group, hasGroup := in.GetGID(); hasUser && user != w.owner.Uid || hasGroup && group != w.owner.Gid {
		return fuse.EPERM // all files are the mount's owner's
	}
	var mode *os.FileMode
	if bits, given := in.GetMode(); given {
		mode = new(os.FileMode(bits).Perm())
	}
	var modified *time.Time
	if when, given := in.GetMTime(); given {
		modified = &when
	}
	handle, _ := in.GetFh()
	status := w.with(cancel, &in.InHeader, handle, func(ctx context.Context, file *openFile) (err error) {
		if file == nil {
			file = new(openFile)
			if file.Handle, err = w.openID(ctx, in.NodeId, unix.O_PATH); errors.Is(err, unix.EISDIR) {
				path, err := w.inodes.path(in.NodeId, "")
				if err != nil {
					return err
				}
				return w.edited.folder.SetAttributes(path, mode, modified)
			} else if err != nil {
				return err
			}
			defer file.Close()
		}
		if size, given := in.GetSize(); given {
			err = file.Truncate(ctx, int64(size))
		}
		if err == nil {
			err = file.SetAttributes(ctx, mode, modified)
		}
		return err
	})
	if !status.Ok() {
		return status
	}
	return w.GetAttr(cancel, &fuse.GetAttrIn{InHeader: in.InHeader}, out)
}

func (w *writes) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	var disk syscall.Statfs_t
	err := syscall.Statfs(w.edited.folder.Dir(), &disk)
	out.FromStatfsT(&disk)
	return fuse.ToStatus(err)
}
