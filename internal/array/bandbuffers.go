package array

import (
	"math/bits"
	"slices"
	"sync"
	"weak"

	"tensorfs/internal/sys"
)

// bandBuffers has the buffers of evicted bands, until the garbage collector takes them. A new buffer's page faults cost
// more than transposing, and a [sync.Pool] would keep a spare one of each size on each core, out of the others' reach.
type bandBuffers struct {
	mu    sync.Mutex
	spare []weak.Pointer[[]byte]
}

func (b *bandBuffers) put(buffer *[]byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare = append(b.spare, weak.Make(buffer))
}

// get returns a buffer of size bytes, whose capacity is the next power of two.
func (b *bandBuffers) get(size int) *[]byte {
	capacity := 1 << bits.Len(uint(size-1))
	buffer := b.takeSpare(capacity)
	if buffer == nil {
		buffer = new(make([]byte, capacity))
		if capacity >= bandBytes {
			sys.UseHugePages(*buffer)
		}
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// takeSpare returns the latest spare buffer of that capacity, which is the likeliest to be in a cache, or nil.
func (b *bandBuffers) takeSpare(capacity int) *[]byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare = slices.DeleteFunc(b.spare, func(p weak.Pointer[[]byte]) bool { return p.Value() == nil })
	for i, spare := range slices.Backward(b.spare) {
		if buffer := spare.Value(); buffer != nil && cap(*buffer) == capacity {
			b.spare = slices.Delete(b.spare, i, i+1)
			return buffer
		}
	}
	return nil
}
