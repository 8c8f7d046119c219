package fs

import (
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/content"
	"tensorfs/internal/tree"
)

// handle is one open file.
type handle struct {
	content.Reader
	node       tree.Node
	counted    bool // it holds tensor data, which counts as served
	direct     bool // it was opened past the page cache
	smallReads atomic.Int32
	ahead      ahead
	reads      sync.WaitGroup // those that may outlast their request
	puller     puller
}

// read returns all of len(buffer) bytes, from a mapping where there is one.
func (h *handle) read(buffer []byte, offset int64) (fuse.ReadResult, error) {
	if slicer, ok := h.Reader.(content.Slicer); ok {
		if data, err := slicer.Slice(offset, int64(len(buffer))); data != nil || err != nil {
			return fuse.ReadResultData(data), err
		}
	}
	if !h.direct { // the kernel reads ahead itself
		return fuse.ReadResultData(buffer), readFull(h.Reader, buffer, offset)
	}
	return h.ahead.read(h.Reader, buffer, offset)
}

func (h *handle) Close() error {
	h.reads.Wait()
	h.ahead.mu.Lock()
	defer h.ahead.mu.Unlock()
	h.ahead.drop()
	return h.Reader.Close()
}

// handles maps the kernel's file handles to open files.
type handles struct {
	mu   sync.RWMutex
	last uint64
	open map[uint64]*handle
}

func (t *handles) add(h *handle) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[uint64]*handle{}
	}
	t.last++
	t.open[t.last] = h
	return t.last
}

func (t *handles) get(id uint64) *handle {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.open[id]
}

// countData returns how many files of tensor data are open.
func (t *handles) countData() (count int64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, h := range t.open {
		if h.counted {
			count++
		}
	}
	return count
}

func (t *handles) close(id uint64) {
	t.mu.Lock()
	h := t.open[id]
	delete(t.open, id)
	t.mu.Unlock()
	h.Close()
}

// closeAll closes the files whose release was lost with the connection.
func (t *handles) closeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.open {
		h.Close()
	}
	clear(t.open)
}
