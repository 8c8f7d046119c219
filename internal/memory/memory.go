// Package memory is the process's one budget for computed bytes that wait in memory for a reader.
//
// Two kinds of buffer share it. Readahead buffers hold bytes that nobody has asked for yet; they may
// take only a share of the budget, and are reclaimed from idle readers when another reader needs them.
// Cached buffers hold bytes that are costly to compute again; they get the rest, and the least recently used go first.
//
// Nothing here ever waits for memory, so the budget can be no part of a deadlock.
package memory

import (
	"runtime"
	"sync"
	"time"

	"tensorfs/internal/lru"
)

// idleAfter is how long a reader must have paused to lose its readahead.
// Without it, more readers than buffers would keep discarding each other's work.
const idleAfter = 100 * time.Millisecond

// Shared is the budget of all models in the process.
var Shared = newShared()

func newShared() *Budget {
	// Three readers can each have a MiB computed on every core. More than 16 cores outrun any reader.
	cores := int64(min(max(runtime.NumCPU(), 4), 16))
	maxReadahead := 3 * cores << 20
	// This lets several readers each keep a band or two (groups of rows) of a transposed matrix.
	const minCached = 64 << 20
	return NewBudget(minCached+maxReadahead, maxReadahead)
}

// A Reclaimer owns readahead buffers.
type Reclaimer interface {
	// Reclaim releases the buffers, unless they are in use. It must not wait for a lock,
	// since it is called by another reader, which holds its own.
	Reclaim()
}

// A Budget counts bytes; its users allocate them. It is safe for concurrent use.
type Budget struct {
	total, maxReadahead int64

	mu        sync.Mutex
	readahead int64                            // the bytes reserved
	paused    *lru.Cache[Reclaimer, time.Time] // the readers that are between two reads, and since when
	cached    *lru.Cache[any, func()]          // the function that frees each cached buffer
}

// NewBudget returns a budget of total bytes, of which readahead may take maxReadahead.
func NewBudget(total, maxReadahead int64) *Budget {
	return &Budget{
		total:        total,
		maxReadahead: maxReadahead,
		paused:       lru.New[Reclaimer, time.Time](lru.Unbounded, nil),
		cached:       lru.New(lru.Unbounded, func(_ any, free func()) { free() }),
	}
}

// MaxReadahead returns the most bytes that can be reserved at once.
func (b *Budget) MaxReadahead() int64 { return b.maxReadahead }

// Usage returns the bytes that are reserved for readahead, and those that are cached.
func (b *Budget) Usage() (readahead, cached int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.readahead, b.cached.Cost()
}

// Reserve takes size bytes for readahead, from idle readers if it must.
// It reports false if active readers have them all.
func (b *Budget) Reserve(size int64) bool {
	for !b.tryReserve(size) {
		idle := b.takeIdle()
		if idle == nil {
			return false
		}
		idle.Reclaim()
	}
	return true
}

func (b *Budget) tryReserve(size int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.readahead+size > b.maxReadahead {
		return false
	}
	b.readahead += size
	b.evictExcess()
	return true
}

// takeIdle returns the reader that has been idle for longest, or nil.
func (b *Budget) takeIdle() Reclaimer {
	b.mu.Lock()
	defer b.mu.Unlock()
	reader, since, found := b.paused.Oldest()
	if !found || time.Since(since) < idleAfter {
		return nil
	}
	b.paused.Remove(reader)
	return reader
}

// Release gives back what [Budget.Reserve] took.
func (b *Budget) Release(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readahead -= size
}

// Pause says that a reader has buffers and is not reading, so that they may be reclaimed.
func (b *Budget) Pause(reader Reclaimer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paused.Add(reader, time.Now(), 1)
}

// Resume undoes [Budget.Pause].
func (b *Budget) Resume(reader Reclaimer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.paused.Remove(reader)
}

// Cache counts a buffer of size bytes as the most recently used. If key is new, it calls retain, and calls the
// function that retain returns when it evicts the buffer. Both run under the budget's lock.
func (b *Budget) Cache(key any, size int64, retain func() (free func())) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, found := b.cached.Get(key); !found {
		b.cached.Add(key, retain(), size)
		b.evictExcess()
	}
}

// Evict evicts the cached buffers whose keys match.
func (b *Budget) Evict(matches func(key any) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.cached.All() {
		if matches(key) {
			b.cached.Evict(key)
		}
	}
}

func (b *Budget) evictExcess() {
	for b.readahead+b.cached.Cost() > b.total && b.cached.Len() > 0 {
		b.cached.EvictOldest()
	}
}
