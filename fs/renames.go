package fs

import (
	"context"
	"errors"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// changeName runs a change of the names in a folder.
func (w *writes) changeName(cancel <-chan struct{}, in *fuse.InHeader, name string, change func(context.Context, string) error) fuse.Status {
	w.naming.Lock()
	defer w.naming.Unlock()
	return w.at(cancel, in, name, change)
}

func (w *writes) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	w.naming.RLock()
	defer w.naming.RUnlock()
	return w.changing.Lookup(cancel, in, name, out)
}

func (w *writes) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return w.changeName(cancel, &in.InHeader, name, func(ctx context.Context, path string) error {
		h, err := w.edited.folder.Create(path, os.FileMode(in.Mode).Perm())
		if err != nil {
			return err
		}
		if err := w.enter(ctx, in.NodeId, path, &out.EntryOut); err != nil {
			return errors.Join(err, h.Close())
		}
		w.opened(h, out.NodeId, &out.OpenOut)
		return nil
	})
}

func (w *writes) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return w.changeName(cancel, &in.InHeader, name, func(ctx context.Context, path string) error {
		if err := w.edited.folder.Mkdir(path, os.FileMode(in.Mode).Perm()); err != nil {
			return err
		}
		return w.enter(ctx, in.NodeId, path, out)
	})
}

func (w *writes) Unlink(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return w.remove(cancel, in, name, false)
}

func (w *writes) Rmdir(cancel <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return w.remove(cancel, in, name, true)
}

func (w *writes) remove(cancel <-chan struct{}, in *fuse.InHeader, name string, isFolder bool) fuse.Status {
	return w.changeName(cancel, in, name, func(_ context.Context, path string) error {
		err := w.edited.folder.Remove(path, isFolder)
		if err == nil {
			w.inodes.remove(in.NodeId, name)
		}
		return err
	})
}

func (w *writes) Rename(cancel <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	if in.Flags&^unix.RENAME_NOREPLACE != 0 {
		return fuse.EINVAL
	}
	return w.changeName(cancel, &in.InHeader, name, func(_ context.Context, from string) error {
		to, err := w.inodes.path(in.Newdir, newName)
		if err == nil {
			err = w.edited.folder.Rename(from, to, in.Flags == 0)
		}
		if err == nil {
			w.inodes.move(in.NodeId, name, in.Newdir, newName)
		}
		return err
	})
}

func (w *writes) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return w.at(cancel, &in.InHeader, "", func(_ context.Context, path string) error { return w.edited.folder.Sync(path) })
}

// A tree has only files and folders. EPERM is what programs expect of a filesystem without links, such as FAT.

func (*writes) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (*writes) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (*writes) Mknod(<-chan struct{}, *fuse.MknodIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}
