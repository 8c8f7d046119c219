package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	// directSize is the size from which a file is first read past the page cache.
	directSize = 128 << 10
	// A run of smallRun reads of up to smallRead bytes marks a reader that pays more
	// for round trips than for copies.
	smallRead = 32 << 10
	smallRun  = 8
)

// cachePolicy decides whether a file is read through the page cache.
//
// Direct I/O costs one copy, as a plain file does, and does not hold the model
// in memory twice. But every read is then a round trip, and each new mmap drops
// the file's pages. Since open cannot foresee either, a large file opens direct
// until it has been mapped or read in small pieces, and cached from then on.
type cachePolicy struct {
	mayGoDirect bool // before Linux 6.6, a direct file cannot be mapped shared
}

func (p *cachePolicy) direct(h *handle, thread uint32) bool {
	if !p.mayGoDirect || h.data.Size < directSize {
		return false
	}
	_, cached := h.cached.Load(h.node)
	return !cached && !readsSmall(thread)
}

// observe learns from a read of a direct file.
func (p *cachePolicy) observe(h *handle, in *fuse.ReadIn) {
	switch {
	case isForPageCache(in):
		h.cached.Store(h.node, true)
	case in.Size > smallRead:
		h.smallReads.Store(0)
	case h.smallReads.Add(1) == smallRun:
		h.cached.Store(h.node, true)
	}
}

// Only the page cache reads without an owner.
func isForPageCache(in *fuse.ReadIn) bool { return in.ReadFlags&fuse.READ_LOCKOWNER == 0 }
