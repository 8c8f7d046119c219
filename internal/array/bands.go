package array

import (
	"context"

	"tensorfs/internal/memory"
	"tensorfs/internal/source/flight"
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
	span
}

// A bandCache fills each band once for all of its readers, and keeps it in [memory.Shared] until that evicts it.
type bandCache struct {
	fills     flight.Group[bandID, *[]byte]
	fillSlots chan struct{}
	buffers   bandBuffers
}

// A cachedBand is a band's key in the budget, which all stores share.
type cachedBand struct {
	cache *bandCache
	id    bandID
}

func newBandCache() *bandCache {
	c := &bandCache{fillSlots: make(chan struct{}, maxBandFills)}
	c.fills.Drop = c.buffers.put
	return c
}

// get returns the bytes that fill makes. They are valid until release is called.
// takesSlot must be false if fill may need other bands, since those would wait for its slot.
func (c *bandCache) get(
	ctx context.Context, id bandID, takesSlot bool, fill func([]byte) error,
) (_ []byte, release func(), err error) {
	band, release, err := c.fills.Get(ctx, id, func() (*[]byte, error) {
		if takesSlot {
			c.fillSlots <- struct{}{}
			defer func() { <-c.fillSlots }()
		}
		buffer := c.buffers.get(int(id.size()))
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

// evict takes a band out of the budget. Its buffer is reused once no read needs it.
func (c *bandCache) evict(id bandID) {
	memory.Shared.Evict(func(key any) bool { return key == cachedBand{c, id} })
}

// evictAll takes this cache's bands out of the budget.
func (c *bandCache) evictAll() {
	memory.Shared.Evict(func(key any) bool {
		band, isBand := key.(cachedBand)
		return isBand && band.cache == c
	})
}
