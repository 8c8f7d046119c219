//go:build linux && !portable

package fs

import (
	"context"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/vfs"
)

// An openFolder has no listing until it is first read, and gets a new one when it is rewound.
type openFolder struct {
	mu      sync.Mutex
	listing *vfs.Dir
}

func (folder *openFolder) close() {
	if folder.listing != nil {
		folder.listing.Close()
		folder.listing = nil
	}
}

func (f *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if !f.isMutable(in.NodeId) {
		out.OpenFlags = fuse.FOPEN_CACHE_DIR | fuse.FOPEN_KEEP_CACHE
	}
	out.Fh = f.folders.add(new(openFolder))
	return fuse.OK
}

func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { f.folders.take(in.Fh).close() }

func (f *fileSystem) ReadDir(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.list(interrupt, in, func(_ *vfs.Dir, entry vfs.DirEntry) bool {
		return out.AddDirEntry(dirEntry(entry))
	})
}

func (f *fileSystem) ReadDirPlus(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.list(interrupt, in, func(listing *vfs.Dir, entry vfs.DirEntry) bool {
		described := out.AddDirLookupEntry(dirEntry(entry))
		if described == nil {
			return false
		}
		if entry.Name == "." || entry.Name == ".." {
			return true
		}
		if info, isKnown := listing.Describe(entry); isKnown {
			f.fillEntry(described, uint64(info.ID), info)
		}
		return true
	})
}

func dirEntry(entry vfs.DirEntry) fuse.DirEntry {
	return fuse.DirEntry{Name: entry.Name, Mode: typeBits(entry.IsDir), Ino: uint64(entry.ID)}
}

// list calls add with a folder's entries from the request's offset on, until add reports that the reply is full.
func (f *fileSystem) list(
	interrupt <-chan struct{}, in *fuse.ReadIn, add func(*vfs.Dir, vfs.DirEntry) bool,
) fuse.Status {
	folder := f.folders.get(in.Fh)
	folder.mu.Lock()
	defer folder.mu.Unlock()
	if in.Offset == 0 || folder.listing == nil {
		folder.close()
		status := f.onNode(interrupt, &in.InHeader, "", func(ctx context.Context, ref vfs.Ref) (err error) {
			folder.listing, err = f.core.OpenDir(ctx, ref)
			return err
		})
		if !status.Ok() {
			return status
		}
	}
	dots := []vfs.DirEntry{
		{Name: ".", IsDir: true, ID: vfs.NodeID(in.NodeId)},
		{Name: "..", IsDir: true, ID: folder.listing.ParentID()},
	}
	skippedDots := min(in.Offset, uint64(len(dots)))
	for _, entry := range dots[skippedDots:] {
		if !add(folder.listing, entry) {
			return fuse.OK
		}
	}
	for entry := range folder.listing.Entries(int(in.Offset - skippedDots)) {
		if !add(folder.listing, entry) {
			break
		}
	}
	return fuse.OK
}
