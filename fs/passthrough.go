//go:build linux && !portable

package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// passthrough lets the kernel read finished cache entries itself, at the speed
// of a plain file. That takes Linux 6.9 and CAP_SYS_ADMIN.
//
// The kernel wants all opens of a file that overlap to agree on it, so the
// first one decides for as long as any is open.
type passthrough struct {
	server *fuse.Server // nil where it is not allowed

	mu    sync.Mutex
	files map[uint64]*backingFile // by node id
}

type backingFile struct {
	id    int32 // 0 if the server answers the reads
	opens int
}

func suitsPassthrough(file *openFile) bool {
	return file.ArraySize() >= minDirectSize && file.CacheFile() != nil
}

// open returns the id of a file's backing file, or 0. Each call is paired with release.
func (p *passthrough) open(file *openFile) int32 {
	if p.server == nil || !suitsPassthrough(file) {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	backing := p.files[file.id]
	if backing == nil {
		backing = &backingFile{}
		p.files[file.id] = backing
		// This fails for a cache on a stacked filesystem, such as a container's overlay.
		id, errno := p.server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(file.CacheFile().Fd())})
		if errno == 0 {
			backing.id = id
		}
	}
	backing.opens++
	return backing.id
}

func (p *passthrough) release(file *openFile) {
	if p.server == nil || !suitsPassthrough(file) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	backing := p.files[file.id]
	backing.opens--
	if backing.opens > 0 {
		return
	}
	delete(p.files, file.id)
	if backing.id != 0 {
		_ = p.server.UnregisterBackingFd(backing.id) // fails only once the mount is gone
	}
}
