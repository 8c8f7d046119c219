package array

import (
	"context"
	"math/bits"
	"sync"

	"tensorfs/internal/memory"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/sys"
)

const (
	maxBandBytes = 16 << 20
	// A band counts as at least minBandCost bytes in the budget, since small ones are quick to compute again.
	minBandCost = 1 << 20
	// maxBandFills bounds the memory of the bands that are being filled. Each fill takes several cores.
	maxBandFills = 2
)

// A bandID names a band: a run of rows of a transposed array, which are cheap to compute only together.
type bandID struct {
	arrayKey string
	firstRow int64
}

// A bandCache fills each band once for all of its readers, and keeps it in [memory.Shared] until that evicts it.
type bandCache struct {
	fills     flight.Group[bandID, *[]byte]
	fillSlots chan struct{}
	buffers   [64]sync.Pool // by sizeClass
}

// A cachedBand is a band's key in the budget, which all stores share.
type cachedBand struct {
	cache *bandCache
	id    bandID
}

func newBandCache() *bandCache {
	c := &bandCache{fillSlots: make(chan struct{}, maxBandFills)}
	c.fills.Drop = func(buffer *[]byte) { c.buffers[sizeClass(cap(*buffer))].Put(buffer) }
	return c
}

// sizeClass returns the exponent of the smallest power of two that holds size.
func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

// get returns the size bytes that fill makes. They are valid until release is called.
// takesSlot must be false if fill may need other bands, since those would wait for its slot.
func (c *bandCache) get(
	ctx context.Context, id bandID, size int, takesSlot bool, fill func([]byte) error,
) (_ []byte, release func(), err error) {
	band, release, err := c.fills.Get(ctx, id, func() (*[]byte, error) {
		if takesSlot {
			c.fillSlots <- struct{}{}
			defer func() { <-c.fillSlots }()
		}
		buffer := c.newBuffer(size)
		return buffer, fill(*buffer)
	})
	if err != nil {
		return nil, nil, err
	}
	cost := max(int64(cap(*band)), minBandCost)
	memory.Shared.Cache(cachedBand{c, id}, cost, func() (free func()) {
		call, _ := c.fills.Join(id) // the caller holds a reference, so this starts no new fill
		return call.Release
	})
	return *band, release, nil
}

func (c *bandCache) newBuffer(size int) *[]byte {
	buffer, _ := c.buffers[sizeClass(size)].Get().(*[]byte)
	if buffer == nil {
		buffer = new(make([]byte, 1<<sizeClass(size)))
		if size >= bandBytes { // faulting in small pages would cost as much as transposing
			sys.UseHugePages(*buffer)
		}
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// evictAll takes this cache's bands out of the budget.
func (c *bandCache) evictAll() {
	memory.Shared.Evict(func(key any) bool {
		band, isBand := key.(cachedBand)
		return isBand && band.cache == c
	})
}
