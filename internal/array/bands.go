package array

import (
	"context"
	"math/bits"
	"slices"
	"sync"

	"tensorfs/internal/source/flight"
)

const (
	largestBand = 16 << 20
	// keptBands, in bytes, lets several readers each have a band or two.
	keptBands = 64 << 20
	// Small bands are quick to make again, and the search among them is linear.
	mostBands = 64
	// filledAtOnce bounds the memory of the bands that are not yet kept. Each takes several cores.
	filledAtOnce = 2
)

type bandID struct {
	array string // its key
	first int64
}

// bands keeps the latest stretches of arrays that are cheap only in bulk, up to keptBands bytes.
type bands struct {
	calls   flight.Group[bandID, *[]byte]
	filling chan struct{}
	buffers [64]sync.Pool // by the logarithm of their capacity

	mu    sync.Mutex
	kept  []keptBand // least recently used first
	bytes int
}

type keptBand struct {
	*flight.Call[bandID, *[]byte]
	bytes int
}

func newBands() *bands {
	b := &bands{filling: make(chan struct{}, filledAtOnce)}
	b.calls.Drop = func(buffer *[]byte) { b.buffers[sizeClass(cap(*buffer))].Put(buffer) }
	return b
}

func sizeClass(size int) int { return bits.Len(uint(size - 1)) }

// get returns the size bytes that fill makes, which are valid until leave is called.
// A fill that may need other bands must not queue, since they would wait behind it.
func (b *bands) get(ctx context.Context, id bandID, size int, queue bool, fill func([]byte) error) (_ []byte, leave func(), err error) {
	band, leave, err := b.calls.Get(ctx, id, func() (*[]byte, error) {
		if queue {
			b.filling <- struct{}{}
			defer func() { <-b.filling }()
		}
		buffer, _ := b.buffers[sizeClass(size)].Get().(*[]byte)
		if buffer == nil {
			buffer = new(make([]byte, 1<<sizeClass(size)))
		}
		*buffer = (*buffer)[:size]
		return buffer, fill(*buffer)
	})
	if err != nil {
		return nil, nil, err
	}
	b.keep(id, cap(*band))
	return *band, leave, nil
}

func (b *bands) keep(id bandID, bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, band := range slices.Backward(b.kept) {
		if band.Key == id {
			b.kept = append(slices.Delete(b.kept, i, i+1), band)
			return
		}
	}
	call, _ := b.calls.Join(id) // the caller has it, so it is not new
	b.kept, b.bytes = append(b.kept, keptBand{call, bytes}), b.bytes+bytes
	for b.bytes > keptBands || len(b.kept) > mostBands {
		b.kept[0].Release()
		b.bytes -= b.kept[0].bytes
		b.kept = slices.Delete(b.kept, 0, 1)
	}
}
