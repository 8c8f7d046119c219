package stream

import (
	"context"
	"sync"
	"sync/atomic"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/memory"
	"tensorfs/internal/source/flight"
)

// ChunkSize is the unit of work. It is the kernel's largest FUSE request, and
// makes the cost of a system call, or of starting a goroutine, small.
const ChunkSize = 1 << 20

var buffers = sync.Pool{New: func() any { return new([ChunkSize]byte) }}

// A chunk is a range of an array that another goroutine computes ahead of its reader.
// Its owner must end with either discard, or handOver and then release.
type chunk struct {
	offset, length int64

	done   chan struct{} // closed once buffer and err are set
	buffer *[ChunkSize]byte
	err    error

	cancel     func()
	references atomic.Int32   // the owner's, and the computing goroutine's
	budget     *memory.Budget // nil once the buffer no longer counts there
}

// A scheduler starts chunks within a budget.
type scheduler struct {
	budget  *memory.Budget
	running sync.WaitGroup
}

// start begins to compute a chunk, until ctx ends. It returns nil if the budget has no buffer to spare.
func (s *scheduler) start(ctx context.Context, reader *array.Reader, offset, length int64) *chunk {
	if !s.budget.Reserve(ChunkSize) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	c := &chunk{offset: offset, length: length, done: make(chan struct{}), cancel: cancel, budget: s.budget}
	c.references.Store(2)
	s.running.Go(func() {
		c.buffer = buffers.Get().(*[ChunkSize]byte)
		c.err = read(ctx, reader, c.data(), offset)
		c.release() // first, so that discarding a finished chunk frees its buffer at once
		close(c.done)
	})
	return c
}

func read(ctx context.Context, reader *array.Reader, p []byte, offset int64) (err error) {
	defer fault.Contain("a read of a stream", &err)
	return reader.Read(ctx, p, offset)
}

func (c *chunk) end() int64   { return c.offset + c.length }
func (c *chunk) data() []byte { return c.buffer[:c.length] }

// wait returns nil once the chunk has its bytes.
func (c *chunk) wait(ctx context.Context) error {
	if !flight.Await(ctx, c.done) {
		return context.Cause(ctx)
	}
	return c.err
}

// handOver takes a finished chunk out of the budget, since it is no longer readahead.
// A client that is slow to accept its reply then holds up nobody else.
func (c *chunk) handOver() {
	c.cancel()
	c.budget.Release(ChunkSize)
	c.budget = nil
}

// discard cancels the work, and does not wait for it.
func (c *chunk) discard() {
	c.cancel()
	c.release()
}

// release drops one reference. The last one frees the buffer.
func (c *chunk) release() {
	if c.references.Add(-1) > 0 {
		return
	}
	buffers.Put(c.buffer)
	if c.budget != nil {
		c.budget.Release(ChunkSize)
	}
}
