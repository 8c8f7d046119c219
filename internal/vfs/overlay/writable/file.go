package writable

import (
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/tree"
)

// A file is what all handles of one path share. As in a plain folder, they all see the same bytes:
// those of the draft, else those of the overlay's own file, else the source's.
type file struct {
	folder *Folder
	node   tree.Node // the source's file, if it had no own when it was opened

	// These are guarded by folder.mu.
	path          string // "" once it is removed
	moves         int    // how often path has changed
	handles       int
	sourceModTime time.Time

	opening *semaphore.Weighted // held while a new writer's draft is made

	mu sync.RWMutex
	// These change under both mu and folder.mu, so either is enough to read them.
	own        *os.File
	isReadOnly bool // own is reached through a symlink, or its mode forbids writing
	draft      *draft
	writers    map[*Handle]bool
	// These are guarded by mu.
	isDirty  bool // it has changed since it was last published
	rollback *rollback
}

// fileAt returns the file at a path, with one more handle counted. It needs d.mu.
func (d *Folder) fileAt(at string) (*file, error) {
	if f := d.open[at]; f != nil {
		f.handles++
		return f, nil
	}
	loc, err := d.locate(at)
	if err != nil {
		return nil, err
	}
	if d.isFolder(loc) {
		return nil, unix.EISDIR
	}
	f := d.newFile(at)
	if loc.own == nil {
		f.node = loc.node
		f.sourceModTime = d.sourceModTime(at, loc)
	} else if err := f.openOwn(loc.own); err != nil {
		return nil, err
	}
	d.open[at] = f
	return f, nil
}

func (d *Folder) newFile(at string) *file {
	return &file{folder: d, path: at, handles: 1, opening: semaphore.NewWeighted(1), writers: map[*Handle]bool{}}
}

func (f *file) openOwn(info fs.FileInfo) (err error) {
	if !info.Mode().IsRegular() {
		return unix.EINVAL
	}
	if f.folder.isRegular(f.path) {
		f.own, err = f.folder.root.OpenFile(f.path, os.O_RDWR, 0)
		if err == nil {
			return nil
		}
	}
	f.isReadOnly = true
	f.own, err = os.Open(f.folder.diskPath(f.path))
	return err
}

// isRegular reports whether a path of the overlay is a regular file, and leads through no link out of it.
func (d *Folder) isRegular(at string) bool {
	info, err := d.root.Lstat(at)
	return err == nil && info.Mode().IsRegular()
}

// current returns the file on the disk that handles see, or nil if they see the source's.
func (f *file) current() *os.File {
	if f.draft != nil {
		return f.draft.File
	}
	return f.own
}

// info needs folder.mu.
func (f *file) info() (Info, error) {
	current := f.current()
	if current == nil {
		return Info{Mode: 0o644, Size: f.folder.paths.Size(f.node), ModTime: f.sourceModTime}, nil
	}
	info, err := current.Stat()
	if err != nil {
		return Info{}, err
	}
	return f.folder.infoOf(f.path, location{own: info}), nil
}

// mayWriteInPlace reports whether own can change without changing a snapshot, or a file outside the overlay that is
// linked to it. It needs folder.mu.
func (f *file) mayWriteInPlace() bool {
	if f.own == nil || f.isReadOnly {
		return false
	}
	info, err := f.own.Stat()
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink <= 1 && !f.folder.held.has(info)
}

// isWrittenInPlace reports whether own may change at any moment. It needs folder.mu.
func (f *file) isWrittenInPlace() bool { return len(f.writers) > 0 && f.draft == nil }

// addWriter needs both locks, as does removeWriter.
func (f *file) addWriter(h *Handle) {
	f.writers[h] = true
	f.folder.writers[h] = true
}

func (f *file) removeWriter(h *Handle) {
	delete(f.writers, h)
	delete(f.folder.writers, h)
}

// isBeingRewritten reports whether a handle that began the current draft as a rewrite is still open,
// other than except. It needs either lock.
func (f *file) isBeingRewritten(except *Handle) bool {
	for h := range f.writers {
		if h != except && f.draft != nil && h.began == f.draft {
			return true
		}
	}
	return false
}

// release ends one handle's use of the file.
func (f *file) release() error {
	d := f.folder
	d.mu.Lock()
	f.handles--
	isLast := f.handles == 0
	if isLast {
		delete(d.open, f.path)
	}
	own := f.own
	d.mu.Unlock()
	if isLast && own != nil {
		return own.Close()
	}
	return nil
}
