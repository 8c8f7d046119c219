package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/model"
	"tensorfs/internal/vfs/tree"
)

const (
	// requestSize is the most that the kernel asks for at once.
	requestSize = 1 << 20
	// backgroundRequests is how many reads for the page cache the kernel may have under way.
	backgroundRequests = 64
	// forever is how long the kernel may keep names and attributes.
	forever = 365 * 24 * time.Hour
)

// fileSystem answers the kernel for trees that never change. A node id is the tree's
// own number for the entry, so there is no table of inodes to keep or to forget.
type fileSystem struct {
	fuse.RawFileSystem // ENOSYS for the rest; the kernel refuses writes itself

	main       *served // the one whose status.json is at the top
	mountpoint string
	treeOptions

	device      device
	trees       trees
	handles     handles[*handle]
	policy      cachePolicy
	buffers     *aheadBuffers
	passthrough passthrough
	journal     journal
}

// newFileSystem serves m in that slot.
func newFileSystem(m *model.Model, slot uint64, mountpoint string, nest bool) *fileSystem {
	f := &fileSystem{RawFileSystem: fuse.NewDefaultRawFileSystem(), mountpoint: mountpoint, buffers: newAheadBuffers()}
	f.trees.next, f.trees.bySlot = slot, map[uint64]*served{}
	f.main = f.trees.add(newServed(m, tree.New(m.Header(), nest, m.SideFiles()...)))
	f.passthrough.files = map[uint64]*backing{}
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
}

func (f *fileSystem) OnUnmount() {
	for _, h := range f.handles.takeAll() { // their release was lost with the connection
		f.close(h)
	}
	f.trees.leave(f.main)
}

func (f *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	s, parent := f.trees.use(in.NodeId)
	if s == nil {
		return stale
	}
	defer f.trees.leave(s)
	node, found := s.tree.Lookup(parent, name)
	if !found {
		return fuse.ENOENT
	}
	f.describeEntry(s, node, out)
	return fuse.OK
}

func (f *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	s, node := f.trees.use(in.NodeId)
	if s == nil {
		return stale
	}
	defer f.trees.leave(s)
	out.SetTimeout(f.describe(s, node, &out.Attr))
	return fuse.OK
}

func (f *fileSystem) describeEntry(s *served, node tree.Node, out *fuse.EntryOut) {
	out.NodeId = s.id(node)
	out.SetEntryTimeout(forever)
	out.SetAttrTimeout(f.describe(s, node, &out.Attr))
}

// describe fills in attr, and returns how long it holds.
func (f *fileSystem) describe(s *served, node tree.Node, attr *fuse.Attr) time.Duration {
	// The owner's write bits are set although the mount is read-only: cp -r and
	// tar carry modes over, and a copy must be open to edits and to rm.
	switch s.tree.Kind(node) {
	case tree.Folder:
		*attr = f.attributes(s.id(node), unix.S_IFDIR|0o755, 0, s.modified)
		attr.Nlink = uint32(2 + s.tree.Subfolders(node))
	case tree.Status:
		*attr = f.attributes(s.id(node), unix.S_IFREG|0o644, int64(len(f.report(s))), f.journal.started)
		return 0
	default:
		*attr = f.attributes(s.id(node), unix.S_IFREG|0o644, s.tree.Size(node), s.modified)
	}
	return forever
}

func (f *fileSystem) attributes(id uint64, mode uint32, size int64, modified time.Time) fuse.Attr {
	attr := fuse.Attr{Ino: id, Mode: mode, Size: uint64(size), Nlink: 1, Owner: f.owner, Blksize: 4096}
	// With too few blocks, tar -S and cp take the file for holes.
	attr.Blocks = (attr.Size + 511) / 512
	if size >= directSize {
		attr.Blksize = smallRead // stdio and Python size their buffers by it
	}
	attr.SetTimes(&modified, &modified, &modified)
	return attr
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	const block = 4096
	*out = fuse.StatfsOut{Bsize: block, Frsize: block, NameLen: unix.NAME_MAX}
	tensors := f.main.model.Header().Tensors
	for i := range tensors {
		out.Blocks += (uint64(tensors[i].Size()) + block - 1) / block
		out.Files += 2 * uint64(len(tensors[i].Parts))
	}
	return fuse.OK
}
