//go:build linux && !portable

package fs

import (
	"context"
	"errors"
	"os"
	"path"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/overlay/writable"
)

// onPath answers a request about the path of a node, or of the entry of that name in it.
func (w *writableFileSystem) onPath(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, work func(context.Context, string) error,
) fuse.Status {
	return w.onNode(interrupt, in, name, func(ctx context.Context, ref vfs.Ref) error {
		return work(ctx, path.Join(ref.Path, name))
	})
}

// lookupNew describes a folder's new entry to the kernel.
func (w *writableFileSystem) lookupNew(ctx context.Context, folderID uint64, at string, out *fuse.EntryOut) error {
	return w.lookup(ctx, folderID, vfs.Ref{Path: path.Dir(at)}, path.Base(at), out)
}

// changeName runs a change of the names in a folder.
func (w *writableFileSystem) changeName(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, change func(context.Context, string) error,
) fuse.Status {
	w.naming.Lock()
	defer w.naming.Unlock()
	return w.onPath(interrupt, in, name, change)
}

func (w *writableFileSystem) Lookup(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut,
) fuse.Status {
	// Reserved paths never move. Looking one up can take a copy of a tensor, which must not hold up renames.
	if at, err := w.inodes.path(in.NodeId, name); err != nil || !writable.IsReserved(at) {
		w.naming.RLock()
		defer w.naming.RUnlock()
	}
	return w.fileSystem.Lookup(interrupt, in, name, out)
}

func (w *writableFileSystem) Create(
	interrupt <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut,
) fuse.Status {
	return w.changeName(interrupt, &in.InHeader, name, func(ctx context.Context, path string) error {
		h, err := w.folder.Create(ctx, path, os.FileMode(in.Mode).Perm())
		if err != nil {
			return err
		}
		if err := w.lookupNew(ctx, in.NodeId, path, &out.EntryOut); err != nil {
			return errors.Join(err, h.Close())
		}
		w.opened(h, out.NodeId, in.Pid, &out.OpenOut)
		return nil
	})
}

func (w *writableFileSystem) Mkdir(
	interrupt <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut,
) fuse.Status {
	return w.changeName(interrupt, &in.InHeader, name, func(ctx context.Context, path string) error {
		if err := w.folder.Mkdir(path, os.FileMode(in.Mode).Perm()); err != nil {
			return err
		}
		return w.lookupNew(ctx, in.NodeId, path, out)
	})
}

func (w *writableFileSystem) Unlink(interrupt <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return w.remove(interrupt, in, name, false)
}

func (w *writableFileSystem) Rmdir(interrupt <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return w.remove(interrupt, in, name, true)
}

func (w *writableFileSystem) remove(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, isFolder bool,
) fuse.Status {
	return w.changeName(interrupt, in, name, func(_ context.Context, path string) error {
		err := w.folder.Remove(path, isFolder)
		if err == nil {
			w.inodes.remove(in.NodeId, name)
		}
		return err
	})
}

func (w *writableFileSystem) Rename(interrupt <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return w.changeName(interrupt, &in.InHeader, name, func(ctx context.Context, from string) error {
		to, err := w.inodes.path(in.Newdir, newName)
		if err == nil {
			err = w.folder.Rename(ctx, from, to, in.Flags == 0)
		}
		if err == nil {
			w.inodes.move(in.NodeId, name, in.Newdir, newName)
		}
		return err
	})
}

func (w *writableFileSystem) FsyncDir(interrupt <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return w.onPath(interrupt, &in.InHeader, "", w.folder.Sync)
}

// A tree has only files and folders. EPERM is what programs expect of a filesystem without links, such as FAT.

func (*writableFileSystem) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (*writableFileSystem) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (*writableFileSystem) Mknod(<-chan struct{}, *fuse.MknodIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}
