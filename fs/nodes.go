package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/model"
	"tensorfs/internal/tree"
)

const (
	// requestSize is the most that the kernel asks for at once.
	requestSize = 1 << 20
	// forever is how long the kernel may keep names and attributes.
	forever = 365 * 24 * time.Hour
)

// fileSystem answers the kernel. A node id is the tree's own number for the
// entry, so there is no table of inodes to keep or to forget.
type fileSystem struct {
	fuse.RawFileSystem // ENOSYS for the rest; the kernel refuses writes itself

	model      *model.Model
	tree       *tree.Tree
	mountpoint string
	treeOptions

	handles     handles
	policy      cachePolicy
	buffers     *aheadBuffers
	passthrough passthrough
	follower    *prefetch.Follower
	journal     journal
}

func newFileSystem(m *model.Model, mountpoint string, nest bool) *fileSystem {
	f := &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		model:         m,
		tree:          tree.New(m.Header(), nest, m.SideFiles()...),
		mountpoint:    mountpoint,
	}
	f.tree.Facts = *m.Facts()
	f.buffers = newAheadBuffers()
	f.passthrough.files = map[tree.Node]*backing{}
	f.journal.started = time.Now()
	return f
}

func (f *fileSystem) String() string { return "tensorfs" }

func (f *fileSystem) Init(server *fuse.Server) {
	offered := server.KernelSettings().Flags64()
	if f.start(offered); offered&fuse.CAP_PASSTHROUGH != 0 && mayMount() {
		f.passthrough.server = server
	}
}

// start readies the handlers for a kernel with these capabilities.
func (f *fileSystem) start(offered uint64) {
	f.policy.mayGoDirect = !f.pageCache && offered&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	f.follower = f.model.Follow(f.model.Header().Tensors)
}

func (f *fileSystem) OnUnmount() {
	f.follower.Close()
	f.handles.closeAll()
}

func (f *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	node, found := f.tree.Lookup(tree.Node(in.NodeId), name)
	if !found {
		return fuse.ENOENT
	}
	f.describeEntry(node, out)
	return fuse.OK
}

func (f *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.SetTimeout(f.describe(tree.Node(in.NodeId), &out.Attr))
	return fuse.OK
}

func (f *fileSystem) describeEntry(node tree.Node, out *fuse.EntryOut) {
	out.NodeId = uint64(node)
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(f.describe(node, &out.Attr))
}

// describe fills in attr, and returns how long it holds.
func (f *fileSystem) describe(node tree.Node, attr *fuse.Attr) time.Duration {
	holds, modified := forever, f.model.ModTime()
	// The owner's write bits are set although the mount is read-only: cp -r and
	// tar carry modes over, and a copy must be open to edits and to rm.
	*attr = fuse.Attr{Ino: uint64(node), Mode: unix.S_IFREG | 0o644, Nlink: 1, Owner: f.owner, Blksize: 4096}
	switch f.tree.Kind(node) {
	case tree.Folder:
		attr.Mode, attr.Nlink = unix.S_IFDIR|0o755, uint32(2+f.tree.Subfolders(node))
	case tree.Status:
		holds, modified = 0, f.journal.started
		attr.Size = uint64(len(f.report()))
	default:
		attr.Size = uint64(f.tree.Size(node))
	}
	// With too few blocks, tar -S and cp take the file for holes.
	attr.Blocks = (attr.Size + 511) / 512
	if attr.Size >= directSize {
		attr.Blksize = smallRead // stdio and Python size their buffers by it
	}
	attr.SetTimes(&modified, &modified, &modified)
	return holds
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block = 4096
	*out = fuse.StatfsOut{Bsize: block, Frsize: block, NameLen: unix.NAME_MAX}
	tensors := f.model.Header().Tensors
	for i := range tensors {
		out.Blocks += (uint64(tensors[i].Size()) + block - 1) / block
		out.Files += 2 * uint64(len(tensors[i].Parts))
	}
	return fuse.OK
}
