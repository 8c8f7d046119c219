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
	files map[uint64]*backing // by node id
}

type backing struct {
	id    int32 // 0 if the server answers the reads
	opens int
}

func suitsPassthrough(h *handle) bool {
	return h.data != nil && h.data.File() != nil && h.data.Size >= directSize
}

// open returns the id of the backing file for h, or 0. Each call is paired with release.
func (p *passthrough) open(h *handle) int32 {
	if !suitsPassthrough(h) {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.files[h.id(h.node)]
	if b == nil {
		b = &backing{}
		if p.files[h.id(h.node)] = b; p.server != nil {
			// It also fails for a cache on a stacked filesystem, such as a container's overlay.
			if id, errno := p.server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(h.data.File().Fd())}); errno == 0 {
				b.id = id
			}
		}
	}
	b.opens++
	return b.id
}

func (p *passthrough) release(h *handle) {
	if !suitsPassthrough(h) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	b := p.files[h.id(h.node)]
	if b.opens--; b.opens == 0 {
		delete(p.files, h.id(h.node))
		if b.id != 0 {
			_ = p.server.UnregisterBackingFd(b.id) // fails only once the mount is gone
		}
	}
}
