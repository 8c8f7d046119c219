// Package vfs is a model as a file system. It knows neither FUSE nor HTTP: package fs and package serve
// translate their protocols into the few calls of [FS].
//
// # Snapshots
//
// A snapshot is the tree of one open model, and never changes. Each of its files and folders has a [NodeID], which
// never comes to mean other bytes, so a front end may cache by it for good. An open [File] keeps its snapshot alive.
//
// # Namespaces
//
// A namespace says what each path means at the moment. There are three:
//
//   - [New] shows one snapshot, and nothing ever changes.
//   - [NewWritable] shows the files of an overlay, beside a snapshot of the edited model for the index and the views.
//   - [NewAll] shows the folders that lead to many models, with a snapshot for each model that is in use.
//
// The last two also have mutable nodes, which have a path but no NodeID. A [Ref] names either kind.
//
// # Errors
//
// An error that a plain folder would give too matches its errno, and [Errno] returns it. Any other error is a failure
// to read the model, which the front end records with [FS.Report], so that status.json can give the reason.
package vfs

import (
	"context"
	"io/fs"
	"log"
	"path"
	"syscall"
	"time"

	"tensorfs/internal/model"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs/overlay/writable"
	"tensorfs/internal/vfs/tree"
)

// Forever is the time to live of what never changes.
const Forever = 365 * 24 * time.Hour

// Options configure an [FS].
type Options struct {
	// Nest makes folders of the dots in tensor names.
	Nest bool
	// MaxShardSize, unless it is 0, cuts the safetensors view into shards of that many bytes of data.
	MaxShardSize int64
	// Mountpoint and Identity are shown in status.json.
	Mountpoint, Identity string
	// Log, if set, receives each new failure, and the notes of models that are opened on demand.
	Log *log.Logger
}

// A Ref names a file or folder: by its ID if it has one, and otherwise by its path.
type Ref struct {
	ID   NodeID
	Path string // relative, and "." for the root
}

// Info describes a file or folder.
type Info struct {
	ID         NodeID // 0 for a mutable node
	Generation uint64 // differs between two nodes of a writable mount that have had the same ID
	Mode       fs.FileMode
	Size       int64
	ModTime    time.Time
	Subfolders int // of a folder that has an ID
	// NameTTL is how long the path may be taken to mean this node. InfoTTL is how long the fields above stay true.
	NameTTL, InfoTTL time.Duration
}

// A namespace maps paths to nodes.
type namespace interface {
	// resolve returns the node at a path. The caller releases it.
	resolve(ctx context.Context, path string) (node, error)
	// list returns the entries of a folder that resolve gave as a mutable node.
	list(ctx context.Context, path string) ([]DirEntry, error)
	// open opens, for reading, a file that resolve gave as a mutable node.
	open(ctx context.Context, path string) (content, error)
	// enter fails if the folder at a path is a model that cannot be opened.
	enter(ctx context.Context, path string) error
	hasMutableNodes() bool
	// overlay returns the folder that takes changes, or nil.
	overlay() *writable.Folder
	// amendStatus adds to status.json what a snapshot does not know.
	amendStatus(*status.Report)
	close()
}

// readOnly has the methods that all namespaces without an overlay share.
type readOnly struct{}

// open has nothing to open: without an overlay, only folders are mutable.
func (readOnly) open(context.Context, string) (content, error) { return nil, syscall.EISDIR }

func (readOnly) overlay() *writable.Folder  { return nil }
func (readOnly) amendStatus(*status.Report) {}

// FS is a file system. It is safe for concurrent use until Close.
type FS struct {
	options   Options
	namespace namespace
	snapshots snapshotTable
	top       *snapshot // has the status.json at the root
	activity  activity
}

// newFS returns a file system that still lacks its namespace.
func newFS(top *model.Model, firstSnapshot snapshotID, options Options) *FS {
	f := &FS{options: options}
	f.activity.started = time.Now()
	f.snapshots.next = firstSnapshot
	f.top = f.newSnapshot(top)
	f.snapshots.add(f.top)
	// A cache that cannot be used matters only to the tensors that need it.
	if err := top.Cache().Tidy(); err != nil {
		f.Report(".", err)
	}
	return f
}

func (f *FS) newSnapshot(m *model.Model) *snapshot {
	return f.snapshotOf(m, tree.New(m.Header(), f.options.Nest, m.SideFiles()...))
}

// Close releases all snapshots. All files must have been closed.
func (f *FS) Close() {
	f.namespace.close()
	f.top.release()
}

// Model returns the model that the file system was made with. For [NewAll] it has no tensors.
func (f *FS) Model() *model.Model { return f.top.model }

// resolve returns the node that ref names. The caller releases it.
func (f *FS) resolve(ctx context.Context, ref Ref) (node, error) {
	if ref.ID == 0 {
		return f.namespace.resolve(ctx, ref.Path)
	}
	s, err := f.snapshots.acquire(ctx, ref.ID.snapshot())
	if err != nil {
		return node{}, err
	}
	return node{snapshot: s, inTree: ref.ID.inTree(), nameTTL: Forever}, nil
}

// Stat describes a file or folder.
func (f *FS) Stat(ctx context.Context, ref Ref) (Info, error) {
	n, err := f.resolve(ctx, ref)
	if err != nil {
		return Info{}, err
	}
	defer n.release()
	return f.describe(n), nil
}

// Lookup describes the entry of that name in a folder.
func (f *FS) Lookup(ctx context.Context, folder Ref, name string) (Info, error) {
	if folder.ID == 0 {
		return f.Stat(ctx, Ref{Path: path.Join(folder.Path, name)})
	}
	n, err := f.resolve(ctx, folder)
	if err != nil {
		return Info{}, err
	}
	defer n.release()
	child, found := n.snapshot.tree.Lookup(n.inTree, name)
	if !found {
		return Info{}, syscall.ENOENT
	}
	return f.describe(node{snapshot: n.snapshot, inTree: child, nameTTL: Forever}), nil
}

// Enter fails if a folder is a model that cannot be opened. [FS.Stat] does not open it to find out.
func (f *FS) Enter(ctx context.Context, folder Ref) error {
	if folder.ID != 0 {
		return nil
	}
	return f.namespace.enter(ctx, folder.Path)
}

// PathOf returns the path of a node for messages, or "" if the node is gone.
func (f *FS) PathOf(ref Ref) string {
	if ref.ID == 0 {
		return ref.Path
	}
	s := f.snapshots.acquireOpen(ref.ID.snapshot())
	if s == nil {
		return ""
	}
	defer s.release()
	return s.pathOf(ref.ID.inTree())
}

// HasMutableNodes reports whether any path can come to mean something else.
func (f *FS) HasMutableNodes() bool { return f.namespace.hasMutableNodes() }

// Overlay returns the folder that takes changes, or nil if the file system is read-only.
func (f *FS) Overlay() *writable.Folder { return f.namespace.overlay() }
