//go:build linux && !portable

package fs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs"
)

const blockSize = 4096

func (f *fileSystem) Lookup(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut,
) fuse.Status {
	return f.onNode(interrupt, in, name, func(ctx context.Context, folder vfs.Ref) error {
		return f.lookup(ctx, in.NodeId, folder, name, out)
	})
}

// lookup describes a folder's entry to the kernel, which then knows its node id.
func (f *fileSystem) lookup(
	ctx context.Context, folderID uint64, folder vfs.Ref, name string, out *fuse.EntryOut,
) error {
	info, err := f.core.Lookup(ctx, folder, name)
	if err != nil {
		return err
	}
	id := uint64(info.ID)
	if id == 0 {
		id = f.inodes.lookup(folderID, name, info.Mode.IsDir())
	}
	f.fillEntry(out, id, info)
	return nil
}

func (f *fileSystem) Forget(id, lookups uint64) {
	if f.isMutable(id) {
		f.inodes.forget(id, lookups)
	}
}

func (f *fileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.onNode(interrupt, &in.InHeader, "", func(ctx context.Context, ref vfs.Ref) error {
		info, err := f.core.Stat(ctx, ref)
		if err != nil {
			return err
		}
		if info.ID != ref.ID { // another node has taken the path
			return syscall.ESTALE
		}
		out.Attr = f.attributes(in.NodeId, info)
		out.SetTimeout(info.InfoTTL)
		return nil
	})
}

// Access is what chdir asks, which must fail for the folder of a broken model.
func (f *fileSystem) Access(interrupt <-chan struct{}, in *fuse.AccessIn) fuse.Status {
	if f.inodes == nil {
		return fuse.ENOSYS // the kernel then allows all, and stops asking
	}
	return f.onNode(interrupt, &in.InHeader, "", f.core.Enter)
}

func (f *fileSystem) fillEntry(out *fuse.EntryOut, id uint64, info vfs.Info) {
	out.NodeId = id
	out.Generation = info.Generation
	out.Attr = f.attributes(id, info)
	out.SetEntryTimeout(info.NameTTL)
	out.SetAttrTimeout(info.InfoTTL)
}

func (f *fileSystem) attributes(id uint64, info vfs.Info) fuse.Attr {
	attr := fuse.Attr{
		Ino: id, Mode: typeBits(info.Mode.IsDir()) | uint32(info.Mode.Perm()), Size: uint64(info.Size),
		Nlink: 1, Owner: f.owner, Blksize: blockSize,
	}
	if info.Mode.IsDir() && info.ID != 0 { // in a mutable folder, 1 tells find that the count is unknown
		attr.Nlink = uint32(2 + info.Subfolders)
	}
	// With too few blocks, tar -S and cp take the file for a sparse one.
	attr.Blocks = (attr.Size + 511) / 512
	if info.Size >= minDirectSize {
		attr.Blksize = smallRead // stdio and Python size their buffers by it
	}
	attr.SetTimes(&info.ModTime, &info.ModTime, &info.ModTime)
	return attr
}

func typeBits(isFolder bool) uint32 {
	if isFolder {
		return unix.S_IFDIR
	}
	return unix.S_IFREG
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: blockSize, Frsize: blockSize, NameLen: unix.NAME_MAX}
	tensors := f.core.Model().Header().Tensors
	for i := range tensors {
		out.Blocks += (uint64(tensors[i].Size()) + blockSize - 1) / blockSize
		out.Files += 2 * uint64(len(tensors[i].Parts))
	}
	return fuse.OK
}
