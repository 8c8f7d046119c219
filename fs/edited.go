package fs

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/mount/status"
	"tensorfs/internal/vfs/overlay/writable"
)

// outlived is how long a tree stays after an edit has replaced it, for a reader that is between its lookup and its open.
const outlived = time.Second

// edited is the namespace of a writable mount: the files that programs change, and the index and views of the model that they make.
type edited struct {
	*fileSystem
	folder *writable.Folder

	mu      sync.Mutex
	latest  *served
	version uint64
}

// current returns the tree of the model as it is edited now. The caller leaves it.
func (e *edited) current() (*served, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if version := e.folder.Version(); e.latest == nil || version != e.version {
		m, paths, err := e.folder.Model()
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errUnreadable, err)
		}
		s := newServed(m, paths)
		s.modified, s.close = time.Now(), func() { _ = m.Close() }
		if old := e.latest; old != nil {
			time.AfterFunc(outlived, func() { e.trees.leave(old) })
		}
		e.latest, e.version = e.trees.add(s), version
	}
	return e.trees.useOpen(e.latest.slot), nil
}

// following returns the tree that has a reserved path. What only leads to status.json needs no edit applied.
func (e *edited) following(path string) (*served, error) {
	if path != sidecar.ViewsFolder && path != status.Path {
		return e.current()
	}
	return e.trees.useOpen(e.main.slot), nil
}

func entryOf(info writable.Info) entry {
	e := entry{mode: unix.S_IFREG | uint32(info.Mode.Perm()), size: info.Size, modified: info.ModTime, holds: time.Second}
	if info.Mode.IsDir() {
		e.mode, e.size = unix.S_IFDIR|uint32(info.Mode.Perm()), 0
	}
	return e
}

func (e *edited) stat(_ context.Context, path string) (entry, error) {
	if !writable.IsReserved(path) {
		info, err := e.folder.Stat(path)
		return entryOf(info), err
	}
	s, err := e.following(path)
	if err != nil {
		return entry{}, err
	}
	return e.entryAt(s, path, 0)
}

func (e *edited) entries(_ context.Context, folder string) (entries []fuse.DirEntry, err error) {
	if writable.IsReserved(folder) {
		s, err := e.following(folder)
		if err != nil {
			return nil, err
		}
		defer e.trees.leave(s)
		return s.entries(folder)
	}
	if folder == "." {
		entries = append(entries, dirEntry(sidecar.IndexName, false))
	}
	own, err := e.folder.List(folder)
	for _, each := range own {
		entries = append(entries, dirEntry(each.Name, each.IsFolder))
	}
	return entries, err
}

func (e *edited) close() {
	if e.latest != nil {
		e.trees.leave(e.latest)
	}
	_ = e.folder.Close()
}
