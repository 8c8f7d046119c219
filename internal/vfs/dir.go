package vfs

import (
	"context"
	"iter"
	"slices"
	"syscall"

	"tensorfs/internal/vfs/tree"
)

// A DirEntry is one name in a folder.
type DirEntry struct {
	Name  string
	IsDir bool
	ID    NodeID // 0 unless the folder has an ID too
}

// A Dir is the entries that a folder had when it was opened, so that a reader
// meets each of them once, whatever it removes on the way. It must be closed.
type Dir struct {
	fs      *FS
	folder  node
	entries []DirEntry // of a mutable folder
}

// OpenDir opens a folder for listing.
func (f *FS) OpenDir(ctx context.Context, ref Ref) (*Dir, error) {
	n, err := f.resolve(ctx, ref)
	if err != nil {
		return nil, err
	}
	dir := &Dir{fs: f, folder: n}
	switch {
	case n.snapshot == nil && n.mutable.Mode.IsDir():
		dir.entries, err = f.namespace.list(ctx, ref.Path)
	case n.snapshot == nil || n.snapshot.tree.Kind(n.inTree) != tree.Folder:
		err = syscall.ENOTDIR
	}
	if err != nil {
		n.release()
		return nil, err
	}
	return dir, nil
}

// Entries yields the entries from a position on, without ".", ".." and ".tensorfs".
func (d *Dir) Entries(from int) iter.Seq[DirEntry] {
	s := d.folder.snapshot
	if s == nil {
		return slices.Values(d.entries[min(from, len(d.entries)):])
	}
	return func(yield func(DirEntry) bool) {
		for name, child := range s.tree.List(d.folder.inTree, from) {
			if !yield(DirEntry{Name: name, IsDir: s.tree.Kind(child) == tree.Folder, ID: s.idOf(child)}) {
				return
			}
		}
	}
}

// ParentID returns the ID of the folder that holds this one, or 0 if this one is mutable.
func (d *Dir) ParentID() NodeID {
	s := d.folder.snapshot
	if s == nil {
		return 0
	}
	return s.idOf(s.tree.Parent(d.folder.inTree))
}

// Describe returns the Info of one of the entries, if that is cheap and will stay true.
func (d *Dir) Describe(entry DirEntry) (_ Info, isKnown bool) {
	s := d.folder.snapshot
	if s == nil || s.tree.IsCostlyToSize(entry.ID.inTree()) {
		return Info{}, false
	}
	return d.fs.describe(node{snapshot: s, inTree: entry.ID.inTree(), nameTTL: Forever}), true
}

// Close releases the folder.
func (d *Dir) Close() { d.folder.release() }
