//go:build linux && !portable

package fs

import (
	"context"
	"path"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/fault"
	"tensorfs/internal/vfs"
)

const (
	// requestSize is the largest read or write that the kernel sends.
	requestSize = 1 << 20
	// backgroundRequests is how many reads for the page cache the kernel may have under way.
	backgroundRequests = 64
)

// fileSystem translates the kernel's requests into calls of the core.
type fileSystem struct {
	fuse.RawFileSystem // answers ENOSYS to every other request

	core  *vfs.FS
	owner fuse.Owner
	// inodes numbers the core's mutable nodes. It is nil if there are none.
	inodes *inodes

	device      device
	files       handles[*openFile]
	folders     handles[*openFolder]
	policy      cachePolicy
	passthrough passthrough
}

func newFileSystem(core *vfs.FS, options serverOptions) *fileSystem {
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), core: core, owner: options.owner}
	f.policy.init(options.pageCache)
	if core.HasMutableNodes() {
		f.inodes = newInodes()
	}
	return f
}

func (f *fileSystem) String() string { return "tensorfs" }

func (f *fileSystem) Init(server *fuse.Server) {
	offered := server.KernelSettings().Flags64()
	f.policy.canMapDirect = offered&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	if offered&fuse.CAP_PASSTHROUGH != 0 && hasSysAdmin() {
		f.passthrough.server = server
		f.passthrough.files = map[uint64]*backingFile{}
	}
}

// OnUnmount closes what the kernel had no chance to release before the connection ended.
func (f *fileSystem) OnUnmount() {
	for _, file := range f.files.takeAll() {
		_ = file.Close()
	}
	for _, folder := range f.folders.takeAll() {
		folder.close()
	}
	f.core.Close()
}

// isMutable reports whether a node id comes from the inode table. All other ids are the core's own.
func (f *fileSystem) isMutable(id uint64) bool { return f.inodes != nil && id < vfs.FreeIDs }

// refOf returns the core's name for a node id. It fails with ESTALE for a node that has been removed.
func (f *fileSystem) refOf(id uint64) (vfs.Ref, error) {
	if !f.isMutable(id) {
		return vfs.Ref{ID: vfs.NodeID(id)}, nil
	}
	path, err := f.inodes.path(id, "")
	if err != nil {
		return vfs.Ref{}, syscall.ESTALE
	}
	return vfs.Ref{Path: path}, nil
}

// onNode answers a request about a node, or about the entry of that name in it.
func (f *fileSystem) onNode(
	interrupt <-chan struct{}, in *fuse.InHeader, name string, work func(context.Context, vfs.Ref) error,
) fuse.Status {
	ctx := f.newRequest(interrupt, in.Pid)
	defer ctx.finish()
	ref, err := f.refOf(in.NodeId)
	if err == nil {
		err = work(ctx, ref)
	}
	return f.statusOf(ctx, err, func() string { return path.Join(f.core.PathOf(ref), name) })
}

// statusOf is the one place where errors become errnos. The reason for a failure goes into status.json.
func (f *fileSystem) statusOf(ctx context.Context, err error, pathOf func() string) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, isOrdinary := vfs.Errno(err); isOrdinary {
		return fuse.Status(errno)
	}
	if ctx.Err() != nil {
		return fuse.EINTR
	}
	f.core.Report(pathOf(), err)
	if fault.IsDiskFull(err) {
		return fuse.Status(syscall.ENOSPC)
	}
	return fuse.EIO
}
