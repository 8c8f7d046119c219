package source

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"tensorfs/internal/fault"
)

// A span fetches a row of adjacent blocks. It takes one request for each run of them that the cache lacks.
type span struct {
	*fetcher
	blocks         []*block
	failuresBefore int // the fetcher's count when the span was requested

	previous <-chan struct{} // started of the span before, or nil
	started  chan struct{}   // closed when this span has left the queue

	inMemory       bool // the cache is too small for the blocks to wait there
	hasUnreadQuota bool

	askedCache time.Time // for the present block, which another process may be fetching

	stream                  io.ReadCloser
	streamOffset, streamEnd int64
}

// fetch waits in the prefetch queue until its turn comes or queued ends, and then finishes every block.
// A prefetch is skipped if any fetch has failed since it was requested.
func (s *span) fetch(queued context.Context) {
	if s.previous != nil {
		select {
		case <-s.previous:
		case <-queued.Done():
		}
	}
	size := s.blocks[len(s.blocks)-1].Key.end - s.blocks[0].Key.start
	s.inMemory = isTooSmall(s.cache)
	if s.inMemory {
		s.hasUnreadQuota = s.retained.unreadQuota.Acquire(queued, size) == nil
	}
	var failure error
	weight := max(size, dataBlockSize)
	if err := s.prefetchQuota.Acquire(queued, weight); err == nil {
		defer s.prefetchQuota.Release(weight)
		if s.anotherHasFailed() {
			failure = errSkipped
		}
	}
	if failure == nil {
		failure = fetchSlots.Acquire(s.ctx, 1)
	}
	if failure == nil {
		defer fetchSlots.Release(1)
	}
	close(s.started)
	for i, b := range s.blocks {
		var got content
		if failure == nil {
			got, failure = s.get(i)
		}
		s.finish(b, got, failure)
	}
	if s.stream != nil {
		s.stream.Close()
	}
}

func (s *span) anotherHasFailed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failures != s.failuresBefore
}

// get takes a block from the cache, or fetches it into the cache. If the disk is full, it uses memory alone.
func (s *span) get(i int) (_ content, err error) {
	defer fault.Contain("a fetch", &err)
	id := s.blocks[i].Key
	var memory content
	s.askedCache = time.Now()
	download := func() error {
		memory = newMemoryContent(id.size())
		_, err := io.ReadFull(s.streamAt(i), memory.data)
		return err
	}
	file, err := s.cache.Get(id.cacheKey(), id.size(), func(dst io.WriterAt) error {
		if !s.inMemory {
			return copyBlock(dst, s.streamAt(i), id.size())
		}
		if err := download(); err != nil {
			return err
		}
		_, err := dst.WriteAt(memory.data, 0)
		return err
	})
	isDiskFull := fault.IsDiskFull(err)
	switch {
	case isDiskFull && memory.data == nil:
		err = download()
		return memory, err
	case isDiskFull:
		return memory, nil
	case err != nil:
		return memory, err
	case !s.inMemory:
		return content{file: file}, nil
	}
	defer file.Close()
	if memory.data == nil { // the cache had it
		memory = newMemoryContent(id.size())
		err = content{file: file}.read(memory.data, 0)
	}
	return memory, err
}

// streamAt returns a stream that stands at the start of a block. A second call for that block makes a new request.
func (s *span) streamAt(i int) io.Reader {
	id := s.blocks[i].Key
	if s.stream == nil || s.streamOffset != id.start || s.streamOffset == s.streamEnd {
		if s.stream != nil {
			s.stream.Close()
		}
		s.streamEnd = id.end
		for _, next := range s.blocks[i+1:] {
			if s.cache.Has(next.Key.cacheKey()) {
				break
			}
			s.streamEnd = next.Key.end
		}
		s.stream = id.object.Read(s.ctx, id.start, s.streamEnd-id.start, time.Since(s.askedCache))
	}
	s.streamOffset = id.end // where it will stand once the caller has read the block
	return s.stream
}

// copyBufferSize is small enough for the bytes to stay in a core's own cache between the two copies.
const copyBufferSize = 256 << 10

var copyBuffers = sync.Pool{New: func() any { return new([copyBufferSize]byte) }}

func copyBlock(dst io.WriterAt, src io.Reader, size int64) error {
	buffer := copyBuffers.Get().(*[copyBufferSize]byte)
	defer copyBuffers.Put(buffer)
	for offset := int64(0); offset < size; offset += copyBufferSize {
		piece := buffer[:min(copyBufferSize, size-offset)]
		if _, err := io.ReadFull(src, piece); err != nil {
			return err
		}
		if _, err := dst.WriteAt(piece, offset); err != nil {
			return err
		}
	}
	return nil
}

// finish gives a block's readers its outcome. A failed block is forgotten, so that the next read tries again.
func (s *span) finish(b *block, got content, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.promote, b)
	if err == nil && s.ctx.Err() == nil {
		s.fetcher.blocks.Join(b.Key) // the reference that retained takes over
		s.retained.add(b, got, s.hasUnreadQuota)
	} else {
		if s.hasUnreadQuota {
			s.retained.unreadQuota.Release(b.Key.size())
		}
		if !errors.Is(err, errSkipped) {
			s.failures++
		}
	}
	b.Finish(got, err)
}
