package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/tree"
)

func (f *fileSystem) OpenDir(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_CACHE_DIR | fuse.FOPEN_KEEP_CACHE
	return fuse.OK
}

func (f *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	f.list(in, out.AddDirEntry)
	return fuse.OK
}

func (f *fileSystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	f.list(in, func(entry fuse.DirEntry) bool {
		described := out.AddDirLookupEntry(entry)
		node := tree.Node(entry.Ino)
		if described != nil && entry.Name != "." && entry.Name != ".." && !f.tree.IsCostlyToSize(node) {
			f.describeEntry(node, described)
		}
		return described != nil
	})
	return fuse.OK
}

// list gives add the folder's entries from the request's offset, until it has no more room.
func (f *fileSystem) list(in *fuse.ReadIn, add func(fuse.DirEntry) bool) {
	folder := tree.Node(in.NodeId)
	dots := []fuse.DirEntry{
		{Name: ".", Mode: unix.S_IFDIR, Ino: uint64(folder)},
		{Name: "..", Mode: unix.S_IFDIR, Ino: uint64(f.tree.Parent(folder))},
	}
	inDots := min(in.Offset, uint64(len(dots)))
	for _, entry := range dots[inDots:] {
		if !add(entry) {
			return
		}
	}
	for name, node := range f.tree.List(folder, int(in.Offset-inDots)) {
		entry := fuse.DirEntry{Name: name, Mode: unix.S_IFREG, Ino: uint64(node)}
		if f.tree.Kind(node) == tree.Folder {
			entry.Mode = unix.S_IFDIR
		}
		if !add(entry) {
			return
		}
	}
}
