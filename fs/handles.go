package fs

import (
	"context"
	"io"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/array"
	"tensorfs/internal/vfs/tree"
)

// handle is one open file.
type handle struct {
	*served
	node tree.Node
	text *io.SectionReader // of a sidecar or the like; the rest is for a file of data

	data       *array.Reader
	watch      func(offset, length int64) // or nil
	ahead      *ahead                     // if it was opened past the page cache
	smallReads atomic.Int32
}

func (h *handle) size() int64 {
	if h.data == nil {
		return h.text.Size()
	}
	return h.data.Size
}

// read returns all of len(buffer) bytes, from a mapping where there is one.
// It never comes up short: the kernel would take that for the end of the file.
func (h *handle) read(ctx context.Context, buffer []byte, offset int64) (fuse.ReadResult, error) {
	if data, err := h.data.MappedRange(ctx, offset, int64(len(buffer))); data != nil || err != nil {
		return fuse.ReadResultData(data), err
	}
	if runs, err := h.data.MappedRanges(ctx, offset, int64(len(buffer))); runs != nil || err != nil {
		return fuse.ReadResultVector(runs), err
	}
	if h.ahead == nil {
		return fuse.ReadResultData(buffer), h.data.Read(ctx, buffer, offset)
	}
	return h.ahead.read(ctx, buffer, offset)
}

// handles maps the kernel's file handles to what is open.
type handles[T any] struct {
	mu   sync.RWMutex
	last uint64
	open map[uint64]T
}

func (t *handles[T]) add(h T) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[uint64]T{}
	}
	t.last++
	t.open[t.last] = h
	return t.last
}

func (t *handles[T]) get(id uint64) T {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.open[id]
}

func (t *handles[T]) count(counts func(T) bool) (n int64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, h := range t.open {
		if counts(h) {
			n++
		}
	}
	return n
}

func (t *handles[T]) take(id uint64) T {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.open[id]
	delete(t.open, id)
	return h
}

func (t *handles[T]) takeAll() map[uint64]T {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := t.open
	t.open = nil
	return all
}
