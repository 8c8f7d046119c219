package array

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"tensorfs/internal/lru"
	"tensorfs/internal/source"
)

const (
	// The most recently used pieces of an array always stay open, since its next read is likely to follow on.
	recentPieces = 4
	// Older pieces stay open if they are partly read, in case their readers come back. These are the limits
	// on such pieces across a whole model. One that was evicted and then needed again is exempt from them.
	maxSpeculativePieces = 128
	maxSpeculativeBytes  = 1 << 30

	// After idleTime without a read of the array, only the partly read pieces that were needed again stay open.
	idleTime = 2 * time.Second
	// After maxPieceIdleTime without a read of a piece, it is closed in any case.
	maxPieceIdleTime = time.Minute
)

// maxOlderPieces bounds all older pieces of a model, since each may keep a file of the cache open.
var maxOlderPieces = min(256, source.Descriptors())

// A pieceCache keeps the pieces of one open array, such as its tensors or frames, open between reads.
// A piece that the disk cache has no space for would otherwise be decoded again for each read.
type pieceCache struct {
	store *Store

	mu           sync.Mutex
	open         *lru.Cache[int, *openPiece] // by index; evictUnless decides what goes
	evictedEarly map[int]bool                // the pieces that were closed partly read
	reads        int                         // in progress
	idleTimer    *time.Timer
}

// An openPiece is open from acquire to release, and perhaps longer.
type openPiece struct {
	*Reader

	references  int
	decodeBytes int64 // that opening it again would decode
	bytesRead   int64
	lastUsed    time.Time
	neededAgain bool // after it was evicted partly read
	inQuota     bool // it counts in the store's pieceQuota
}

func newPieceCache(s *Store) *pieceCache {
	c := &pieceCache{store: s, evictedEarly: map[int]bool{}}
	c.open = lru.New(lru.Unbounded, c.closePiece)
	return c
}

// acquire returns a piece, which describe makes if it is not open. The caller must release it.
// Reads that open a piece at the same time share one decode in the store.
func (c *pieceCache) acquire(ctx context.Context, index int, describe func(int) *Array) (*openPiece, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reads++
	p, isOpen := c.open.Get(index)
	if !isOpen {
		c.store.pieceQuota.register(c)
		reader, err := c.openUnlocked(ctx, index, describe)
		if err != nil {
			c.endRead()
			return nil, err
		}
		p = c.add(index, reader)
	}
	p.references++
	return p, nil
}

// openUnlocked releases c.mu while it opens a piece, since that may decode it.
func (c *pieceCache) openUnlocked(ctx context.Context, index int, describe func(int) *Array) (*Reader, error) {
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.store.Open(ctx, describe(index))
}

// add takes over a reader that has just been opened.
func (c *pieceCache) add(index int, reader *Reader) *openPiece {
	if p, isOpen := c.open.Get(index); isOpen { // another read opened it meanwhile
		reader.Close()
		return p
	}
	p := &openPiece{Reader: reader, neededAgain: c.evictedEarly[index]}
	if !reader.mapped && reader.asStoredRange() == nil {
		p.decodeBytes = reader.Size
	}
	delete(c.evictedEarly, index)
	c.open.Add(index, p, 1)
	return p
}

// release ends a read that took bytesRead bytes from p.
func (c *pieceCache) release(p *openPiece, bytesRead int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	p.references--
	p.bytesRead += bytesRead
	p.lastUsed = now
	c.evictUnless(func(other *openPiece, newerPieces int) bool {
		if newerPieces < recentPieces {
			return true
		}
		if !other.mayBeResumed(now) {
			return false
		}
		if !other.inQuota {
			other.inQuota = c.store.pieceQuota.take(other.speculativeBytes())
		}
		return other.inQuota
	})
	c.endRead()
}

// mappedRangeOf is [Reader.MappedRange] of a piece. It gives nil unless the mapping outlives the piece's reader.
func (c *pieceCache) mappedRangeOf(
	ctx context.Context, index int, describe func(int) *Array, offset, length int64,
) (data []byte, err error) {
	p, err := c.acquire(ctx, index, describe)
	if err != nil {
		return nil, err
	}
	if p.mappingOutlivesClose() {
		data, err = p.MappedRange(ctx, offset, length)
	}
	c.release(p, int64(len(data)))
	return data, err
}

// mappedRangesOf is [Reader.MappedRanges] of a piece. Those ranges always outlive the piece's reader.
func (c *pieceCache) mappedRangesOf(
	ctx context.Context, index int, describe func(int) *Array, offset, length int64,
) ([][]byte, error) {
	p, err := c.acquire(ctx, index, describe)
	if err != nil {
		return nil, err
	}
	ranges, err := p.MappedRanges(ctx, offset, length)
	if ranges == nil {
		length = 0
	}
	c.release(p, length)
	return ranges, err
}

func (p *openPiece) isPartlyRead() bool { return p.bytesRead < p.decodeBytes }

func (p *openPiece) mayBeResumed(now time.Time) bool {
	return p.isPartlyRead() && now.Sub(p.lastUsed) < maxPieceIdleTime
}

// speculativeBytes returns the bytes that p holds without any sign that a reader will come back for them.
func (p *openPiece) speculativeBytes() int64 {
	if p.neededAgain {
		return 0
	}
	return p.decodeBytes
}

func (c *pieceCache) endRead() {
	c.reads--
	if c.idleTimer == nil {
		c.idleTimer = time.AfterFunc(idleTime, c.evictIdle)
	}
	c.idleTimer.Reset(idleTime)
}

func (c *pieceCache) evictIdle() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reads > 0 { // a long decode is not idleness
		return
	}
	c.evictUnless(func(p *openPiece, _ int) bool { return p.neededAgain && p.mayBeResumed(time.Now()) })
	if c.open.Len() > 0 {
		c.idleTimer.Reset(idleTime)
	}
}

// evictUnless evicts each piece that is neither in use nor to be kept.
// keep is also told how many pieces have been used more recently.
func (c *pieceCache) evictUnless(keep func(p *openPiece, newerPieces int) bool) {
	newerPieces := c.open.Len()
	for index, p := range c.open.All() {
		newerPieces--
		if p.references == 0 && !keep(p, newerPieces) {
			c.open.Evict(index)
		}
	}
	if c.open.Len() == 0 && c.reads == 0 {
		c.store.pieceQuota.unregister(c)
	}
}

func (c *pieceCache) closePiece(index int, p *openPiece) {
	if p.inQuota {
		c.store.pieceQuota.release(p.speculativeBytes())
	}
	if p.isPartlyRead() {
		c.evictedEarly[index] = true
	}
	p.Close()
}

// Close closes the pieces that no read is using. A later read opens what it needs again.
func (c *pieceCache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.evictUnless(func(*openPiece, int) bool { return false })
	return nil
}

// A pieceQuota bounds what all piece caches of one store keep beyond their recent pieces.
type pieceQuota struct {
	mu               sync.Mutex
	caches           map[*pieceCache]bool // those that have open pieces
	pieces           int
	speculativeBytes int64
}

func (q *pieceQuota) register(c *pieceCache) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.caches[c] = true
}

func (q *pieceQuota) unregister(c *pieceCache) {
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.caches, c)
}

// take counts one more piece, and reports false if that would pass a limit.
func (q *pieceQuota) take(speculativeBytes int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	canSpeculate := q.pieces < maxSpeculativePieces && speculativeBytes <= maxSpeculativeBytes-q.speculativeBytes
	if q.pieces >= maxOlderPieces || speculativeBytes > 0 && !canSpeculate {
		return false
	}
	q.pieces++
	q.speculativeBytes += speculativeBytes
	return true
}

func (q *pieceQuota) release(speculativeBytes int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pieces--
	q.speculativeBytes -= speculativeBytes
}

// evictAll closes every piece that is not in use, and reports whether that may have freed disk space.
func (q *pieceQuota) evictAll() bool {
	q.mu.Lock()
	caches := slices.Collect(maps.Keys(q.caches))
	q.mu.Unlock()
	for _, c := range caches {
		c.Close()
	}
	return len(caches) > 0
}
