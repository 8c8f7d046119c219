//go:build linux && !portable

package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/lru"
)

const (
	// minDirectSize is the size from which a file is first read past the page cache.
	minDirectSize = 128 << 10
	// A run of smallRun reads of up to smallRead bytes marks a reader that pays more for round trips than for copies.
	smallRead = 32 << 10
	smallRun  = 8
	// maxRemembered bounds the files that are remembered as read in that way.
	maxRemembered = 1 << 16
)

// cachePolicy decides whether a file is read through the page cache.
//
// Direct I/O costs one copy, as a plain file does, and does not hold the model
// in memory twice. But every read is then a round trip, and each new mmap drops
// the file's pages. Since open cannot foresee either, a large file opens direct
// until it has been mapped or read in small pieces, and cached from then on.
type cachePolicy struct {
	alwaysCached bool // by the option page_cache
	canMapDirect bool // before Linux 6.6, a direct file cannot be mapped shared

	mu     sync.Mutex
	cached *lru.Cache[uint64, struct{}] // the node ids that open cached from now on
}

func (p *cachePolicy) init(alwaysCached bool) {
	p.alwaysCached = alwaysCached
	p.cached = lru.New[uint64, struct{}](maxRemembered, nil)
}

func (p *cachePolicy) prefersDirect(file *openFile, thread uint32) bool {
	if p.alwaysCached || !p.canMapDirect || file.ArraySize() < minDirectSize {
		return false
	}
	p.mu.Lock()
	_, isCached := p.cached.Get(file.id)
	p.mu.Unlock()
	return !isCached && !readsSmall(thread)
}

// observe learns from a read of a direct file.
func (p *cachePolicy) observe(file *openFile, in *fuse.ReadIn) {
	isMapped := in.ReadFlags&fuse.READ_LOCKOWNER == 0 // only the page cache reads without an owner
	switch {
	case isMapped:
		p.remember(file.id)
	case in.Size > smallRead:
		file.smallReads.Store(0)
	default:
		if run := file.smallReads.Add(1); run == smallRun {
			p.remember(file.id)
		}
	}
}

func (p *cachePolicy) remember(id uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, isKnown := p.cached.Get(id); !isKnown {
		p.cached.Add(id, struct{}{}, 1)
	}
}
