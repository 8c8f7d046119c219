package source

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"tensorfs/cache"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/source/remote"
)

const (
	// maxSpanBytes is the most that one request asks for. Several run side by side.
	maxSpanBytes = 4 << 20
	// maxPrefetchBytes bounds the requests that no reader is waiting for yet. Each counts as a block at least.
	maxPrefetchBytes = 64 << 20
	// A fetch holds a descriptor for its connection, one for the cache's folder, and up to three for its cache entry.
	descriptorsPerFetch = 5
)

// fetchSlots bounds the requests of all models.
var fetchSlots = semaphore.NewWeighted(int64(max(Descriptors()/descriptorsPerFetch, 2)))

var errSkipped = errors.New("not fetched, after another fetch failed")

// An extent is a range of an object's bytes.
type extent struct{ start, end int64 }

func (e extent) size() int64 { return e.end - e.start }

type blockID struct {
	object *remote.Object
	extent
}

func (id blockID) cacheKey() string {
	return fmt.Sprintf("%s block(%d,%d)", id.object.Identity, id.start, id.end)
}

// A block is the unit in which a remote file is cached. It is reference-counted, and may still be on its way.
type block = flight.Call[blockID, content]

func releaseAll(blocks []*block) {
	for _, b := range blocks {
		b.Release()
	}
}

// fetcher brings blocks of a model's objects into the cache.
//
// A fetch acquires, in this order: retained.unreadQuota, prefetchQuota, fetchSlots, and then the cache's locks.
// One that a reader waits for skips the first two. mu is never held while waiting for any of them.
type fetcher struct {
	ctx           context.Context
	cache         *cache.Cache
	prefetchQuota *semaphore.Weighted
	blocks        flight.Group[blockID, content]

	mu       sync.Mutex
	promote  map[*block]func() // for a block that has not arrived: lets its request skip the prefetch queue
	failures int               // how many fetches have failed; a prefetch is skipped if one fails while it is queued
	retained *retainedBlocks
}

func newFetcher(ctx context.Context, c *cache.Cache) *fetcher {
	f := &fetcher{
		ctx:           ctx,
		cache:         c,
		prefetchQuota: semaphore.NewWeighted(maxPrefetchBytes),
		promote:       map[*block]func(){},
		retained:      newRetainedBlocks(),
	}
	f.blocks.Drop = content.free
	return f
}

// request returns the blocks for adjacent extents, and starts to fetch those that are new. The caller releases them.
// If a reader is waiting for them, they skip the prefetch queue.
func (f *fetcher) request(object *remote.Object, extents []extent, readerWaits bool) []*block {
	f.mu.Lock()
	defer f.mu.Unlock()
	blocks := make([]*block, len(extents))
	var missing []*block
	for i, e := range extents {
		b, isNew := f.blocks.Join(blockID{object: object, extent: e})
		blocks[i] = b
		if isNew {
			missing = append(missing, b)
		}
	}
	// Goroutines start in any order, so each span waits for the one before, and the nearest is first in the queue.
	var previous chan struct{}
	for len(missing) > 0 {
		n := spanLength(missing)
		previous = f.startSpan(missing[:n], previous)
		missing = missing[n:]
	}
	for _, b := range blocks {
		if promote := f.promote[b]; readerWaits && promote != nil {
			promote()
			f.retained.expireUnread()
		}
	}
	return blocks
}

// spanLength returns how many of the first blocks are adjacent and fit one request.
func spanLength(blocks []*block) int {
	for n := 1; n < len(blocks); n++ {
		isAdjacent := blocks[n].Key.start == blocks[n-1].Key.end
		if !isAdjacent || blocks[n].Key.end-blocks[0].Key.start > maxSpanBytes {
			return n
		}
	}
	return len(blocks)
}

// startSpan fetches blocks in the background once previous, which may be nil, is closed.
// It returns a channel that is closed when they have left the queue. The caller holds f.mu.
func (f *fetcher) startSpan(blocks []*block, previous chan struct{}) (started chan struct{}) {
	queued, promote := context.WithCancel(f.ctx)
	for _, b := range blocks {
		f.promote[b] = promote
	}
	s := &span{fetcher: f, blocks: blocks, failuresBefore: f.failures, previous: previous, started: make(chan struct{})}
	go func() {
		defer promote() // frees the context
		s.fetch(queued)
	}()
	return s.started
}

// read fills p with the object's bytes from offset, which the extents cover.
func (f *fetcher) read(ctx context.Context, object *remote.Object, extents []extent, p []byte, offset int64) error {
	blocks := f.request(object, extents, true)
	defer releaseAll(blocks)
	for i, b := range blocks {
		got, err := b.Wait(ctx)
		if errors.Is(err, errSkipped) { // it was only a prefetch, and this reader deserves a try of its own
			return f.read(ctx, object, extents[i:], p, offset)
		}
		n := min(int64(len(p)), b.Key.end-offset)
		if err == nil {
			err = got.read(p[:n], offset-b.Key.start)
		}
		if err != nil {
			return err
		}
		if got.file == nil { // the block is in memory, and not in the cache
			f.mu.Lock()
			f.retained.noteRead(b, n)
			f.mu.Unlock()
		}
		p = p[n:]
		offset += n
	}
	return nil
}

func (f *fetcher) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retained.clear()
}
