package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/tree"
)

func (f *fileSystem) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_CACHE_DIR | fuse.FOPEN_KEEP_CACHE
	return fuse.OK
}

func (f *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.list(in, func(entry fuse.DirEntry, _ *served, _ tree.Node) bool { return out.AddDirEntry(entry) })
}

func (f *fileSystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.list(in, func(entry fuse.DirEntry, s *served, node tree.Node) bool {
		described := out.AddDirLookupEntry(entry)
		if described != nil && entry.Name != "." && entry.Name != ".." && !s.tree.IsCostlyToSize(node) {
			f.describeEntry(s, node, described)
		}
		return described != nil
	})
}

// list gives add the folder's entries from the request's offset, until it has no more room.
func (f *fileSystem) list(in *fuse.ReadIn, add func(fuse.DirEntry, *served, tree.Node) bool) fuse.Status {
	s, folder := f.trees.use(in.NodeId)
	if s == nil {
		return stale
	}
	defer f.trees.leave(s)
	dots := []fuse.DirEntry{
		{Name: ".", Mode: unix.S_IFDIR, Ino: s.id(folder)},
		{Name: "..", Mode: unix.S_IFDIR, Ino: s.id(s.tree.Parent(folder))},
	}
	inDots := min(in.Offset, uint64(len(dots)))
	for _, entry := range dots[inDots:] {
		if !add(entry, s, folder) {
			return fuse.OK
		}
	}
	for name, node := range s.tree.List(folder, int(in.Offset-inDots)) {
		entry := fuse.DirEntry{Name: name, Mode: unix.S_IFREG, Ino: s.id(node)}
		if s.tree.Kind(node) == tree.Folder {
			entry.Mode = unix.S_IFDIR
		}
		if !add(entry, s, node) {
			break
		}
	}
	return fuse.OK
}
