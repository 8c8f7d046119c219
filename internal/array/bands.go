package array

import (
	"context"
	"slices"
	"sync"

	"tensorfs/internal/source/flight"
)

type bandID struct {
	array string // its key
	first int64
}

// bands keeps the latest stretches of arrays that are cheap only in bulk, up to keptBands bytes.
type bands struct {
	calls   flight.Group[bandID, *[]byte]
	buffers sync.Pool

	mu    sync.Mutex
	kept  []keptBand // least recently used first
	bytes int
}

type keptBand struct {
	*flight.Call[bandID, *[]byte]
	bytes int
}

// get returns the size bytes that fill makes, which are valid until leave is called.
func (b *bands) get(ctx context.Context, id bandID, size int64, fill func([]byte) error) (_ []byte, leave func(), err error) {
	band, leave, err := b.calls.Get(ctx, id, func() (*[]byte, error) {
		buffer, _ := b.buffers.Get().(*[]byte)
		if buffer == nil || int64(cap(*buffer)) < size {
			buffer = new(make([]byte, size))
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
	if i := slices.IndexFunc(b.kept, func(band keptBand) bool { return band.Key == id }); i >= 0 {
		band := b.kept[i]
		b.kept = append(slices.Delete(b.kept, i, i+1), band)
		return
	}
	call, _ := b.calls.Join(id) // the caller has it, so it is not new
	b.kept, b.bytes = append(b.kept, keptBand{call, bytes}), b.bytes+bytes
	const most = 64 // small bands are quick to make again, and the search above is linear
	for b.bytes > keptBands || len(b.kept) > most {
		b.kept[0].Leave()
		b.bytes -= b.kept[0].bytes
		b.kept = slices.Delete(b.kept, 0, 1)
	}
}
