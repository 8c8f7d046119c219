package source

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"tensorfs/cache"
	"tensorfs/internal/lru"
	"tensorfs/internal/sys"
)

// minCacheSpace is the least that a cache needs, under its limit and on its disk, for fetched blocks to wait in it.
// A smaller one may evict a block before its reader comes, and an evicted entry that is still open takes up the
// disk beyond the limit. Blocks then wait in memory.
const minCacheSpace = 1 << 30

// Limits on the blocks that one model keeps in memory when its cache is too small.
const (
	// maxUnreadBytes may be prefetched before a reader has come to them. Further prefetches wait.
	maxUnreadBytes = 32 << 20
	// maxPartlyReadBytes is large because a tensor that is split by columns is read from a block of every rank at once.
	maxPartlyReadBytes = 96 << 20
	// maxFullyReadBytes are kept after their last byte was read. Reads overtake each other, and a mount works
	// ahead of its reader, so such a block may be wanted again.
	maxFullyReadBytes = 20 << 20

	// blockOverhead is about what it takes to keep track of a block, however small that is.
	blockOverhead = 1 << 10
	// After staleAge, an unread block stops counting as prefetched once a reader has to wait for another block.
	staleAge = 2 * time.Second
)

// isTooSmall reports whether fetched blocks must wait in memory, and not in c.
func isTooSmall(c *cache.Cache) bool {
	stats := c.Stats()
	space, known := sys.DiskSpace(stats.Dir)
	return stats.Limit < minCacheSpace || known && space.Available < minCacheSpace
}

// PrefetchLimit returns how many bytes of the next tensors may be fetched into c, and still be there when read.
func PrefetchLimit(c *cache.Cache) int64 {
	if isTooSmall(c) {
		return maxUnreadBytes / 2 // the other half is for the tensor that is being read
	}
	return c.Stats().Limit / 4
}

// openBlocks counts the retained blocks of all models that are open files, as they share the process's descriptors.
var openBlocks atomic.Int64

// maxOpenBlocks can be small: keeping them open only saves finding them in the cache again.
var maxOpenBlocks = int64(min(256, Descriptors()))

// retainedBlocks holds a reference to each block between its arrival and its reads. Its fetcher's lock guards it.
type retainedBlocks struct {
	// inCache has the blocks that are open entries of the cache.
	inCache *lru.Cache[*block, struct{}]

	// A block in memory moves through these three. The values are its time of arrival, and the bytes read of it.
	unread                *lru.Cache[*block, time.Time]
	partlyRead, fullyRead *lru.Cache[*block, int64]

	// unreadQuota is acquired before a block is prefetched into memory, and released when that leaves unread.
	unreadQuota *semaphore.Weighted
}

func newRetainedBlocks() *retainedBlocks {
	release := func(b *block, _ int64) { b.Release() }
	r := &retainedBlocks{
		partlyRead:  lru.New(maxPartlyReadBytes, release),
		fullyRead:   lru.New(maxFullyReadBytes, release),
		unreadQuota: semaphore.NewWeighted(maxUnreadBytes),
	}
	r.inCache = lru.New(lru.Unbounded, func(b *block, _ struct{}) {
		openBlocks.Add(-1)
		b.Release()
	})
	// An unread block is not dropped, but moves on.
	r.unread = lru.New(lru.Unbounded, func(b *block, _ time.Time) {
		r.unreadQuota.Release(b.Key.size())
		r.partlyRead.Add(b, 0, memoryCost(b))
	})
	return r
}

func memoryCost(b *block) int64 {
	if b.Key.size() > dataBlockSize/2 { // see newMemoryContent
		return dataBlockSize + blockOverhead
	}
	return b.Key.size() + blockOverhead
}

// add takes over one reference to b. If hasQuota, the block's size has been acquired from unreadQuota.
func (r *retainedBlocks) add(b *block, c content, hasQuota bool) {
	switch {
	case c.file != nil:
		openBlocks.Add(1)
		r.inCache.Add(b, struct{}{}, 1)
		const minOpen = 4 // whatever other models have open
		for r.inCache.Len() > minOpen && openBlocks.Load() > maxOpenBlocks {
			r.inCache.EvictOldest()
		}
	case hasQuota:
		r.unread.Add(b, time.Now(), memoryCost(b))
	default:
		r.partlyRead.Add(b, 0, memoryCost(b))
	}
}

// noteRead records that a reader took n bytes of a block in memory.
func (r *retainedBlocks) noteRead(b *block, n int64) {
	var read int64
	_, found := r.unread.Remove(b)
	if found {
		r.unreadQuota.Release(b.Key.size())
	} else {
		read, found = r.partlyRead.Remove(b)
	}
	read += n
	switch {
	case !found:
		r.fullyRead.Get(b) // makes it the most recently used, unless it has been evicted
	case read < b.Key.size():
		r.partlyRead.Add(b, read, memoryCost(b))
	default:
		r.fullyRead.Add(b, read, memoryCost(b))
	}
}

// expireUnread keeps what was prefetched for a reader that has gone from blocking the prefetches of the others.
func (r *retainedBlocks) expireUnread() {
	for b, arrived := range r.unread.All() {
		if time.Since(arrived) <= staleAge {
			return
		}
		r.unread.Evict(b)
	}
}

func (r *retainedBlocks) clear() {
	r.inCache.Clear()
	r.unread.Clear()
	r.partlyRead.Clear()
	r.fullyRead.Clear()
}
