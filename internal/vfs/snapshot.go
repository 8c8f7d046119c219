package vfs

import (
	"syscall"
	"time"

	"tensorfs/internal/array/prefetch"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay/writable"
	"tensorfs/internal/vfs/tree"
)

// A snapshot is the tree of one open model. It lives for as long as anything holds a reference to it.
type snapshot struct {
	model    *model.Model
	tree     *tree.Tree
	prefix   string // of its paths in the file system
	created  time.Time
	follower *prefetch.Follower
	options  *Options
	// edited is set if the model is a writable mount's, whose files may all differ from the source's.
	edited *writable.Snapshot
	// generation differs between two such snapshots, also once the IDs have begun to repeat.
	generation uint64
	// ownsModel says that the model is closed with the snapshot.
	ownsModel bool

	// The table sets these, and its lock guards references.
	table      *snapshotTable
	id         snapshotID
	references int
}

func (f *FS) snapshotOf(m *model.Model, paths *tree.Tree) *snapshot {
	paths.Facts = *m.Facts()
	f.offerGGUF(m, paths)
	if f.options.MaxShardSize > 0 {
		paths.ShardWeights(f.options.MaxShardSize)
	}
	follower := m.Follow(m.Header().Tensors)
	return &snapshot{model: m, tree: paths, created: time.Now(), follower: follower, options: &f.options}
}

func (s *snapshot) close() {
	s.follower.Close()
	if s.edited != nil {
		s.edited.Release()
	}
	if s.ownsModel {
		_ = s.model.Close() // its files were only read
	}
}

func (s *snapshot) idOf(n tree.Node) NodeID { return NodeID(s.id)<<snapshotShift | NodeID(n) }

func (s *snapshot) pathOf(n tree.Node) string { return s.prefix + s.tree.Path(n) }

// find returns the node at a path of the tree, which may lead into a view.
func (s *snapshot) find(path string) (tree.Node, error) {
	n, found := s.tree.FindWithViews(path)
	if !found {
		return 0, syscall.ENOENT
	}
	return n, nil
}

// modTime returns the source's time for a file that no flag has changed, and otherwise the snapshot's own.
// Programs such as rsync take two files of equal size and time for the same file.
func (s *snapshot) modTime(n tree.Node) time.Time {
	if s.edited != nil {
		return s.edited.ModTime
	}
	if s.isChanged(n) {
		return s.created
	}
	modTime := s.model.ModTime()
	if part := s.tree.Part(n); part != nil {
		// A config.json is often edited long after the weights were saved.
		if file, isStored := part.File.(source.File); isStored && file.ModTime().After(modTime) {
			return file.ModTime()
		}
	}
	return modTime
}

func (s *snapshot) isChanged(n tree.Node) bool {
	if position, isOfTensor := s.tree.TensorAt(n); isOfTensor {
		return s.model.IsTensorChanged(position)
	}
	kind := s.tree.Kind(n)
	listsNestedPaths := s.options.Nest && kind == tree.Index
	mayBeShard := s.options.MaxShardSize > 0 && tree.IsInLoaderFolder(n)
	return kind != tree.Folder && (s.model.IsChanged() || listsNestedPaths || mayBeShard)
}

// resolveReplaceable resolves a path for a namespace that may replace s with another snapshot. Folders are given
// as mutable nodes, so that a program whose working directory is one of them sees the replacement.
func (s *snapshot) resolveReplaceable(path string, nameTTL time.Duration) (node, error) {
	n, err := s.find(path)
	if err != nil {
		return node{}, err
	}
	if s.tree.Kind(n) == tree.Folder {
		return mutableFolder(s.modTime(n), nameTTL), nil
	}
	s.retain()
	return node{snapshot: s, inTree: n, nameTTL: nameTTL}, nil
}

// listReplaceable lists a folder that [snapshot.resolveReplaceable] gave.
func (s *snapshot) listReplaceable(path string) ([]DirEntry, error) {
	folder, err := s.find(path)
	if err != nil {
		return nil, err
	}
	var entries []DirEntry
	for name, child := range s.tree.List(folder, 0) {
		entries = append(entries, DirEntry{Name: name, IsDir: s.tree.Kind(child) == tree.Folder})
	}
	return entries, nil
}
