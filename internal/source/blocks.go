package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"tensorfs/cache"
	"tensorfs/internal/fault"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/source/remote"
)

const (
	// spanBytes is the most that one request asks for. Several run side by side.
	spanBytes = 4 << 20
	// aheadBytes bounds the requests that no reader is waiting for yet. Each counts as a block at least.
	aheadBytes = 64 << 20
	// A fetch has its connection open, the cache's folder, and its entry up to three times.
	descriptorsPerFetch = 5
)

// fetching bounds the requests of all models.
var fetching = semaphore.NewWeighted(int64(max(Descriptors()/descriptorsPerFetch, 2)))

var errGivenUp = errors.New("not fetched, after another fetch failed")

// An extent is a block's place in its object.
type extent struct{ start, end int64 }

func (e extent) size() int64 { return e.end - e.start }

// fetcher brings blocks of a model's objects into the cache.
type fetcher struct {
	ctx   context.Context
	cache *cache.Cache
	ahead *semaphore.Weighted

	blocks flight.Group[blockID, content]

	mu       sync.Mutex
	hurry    map[*block]func() // takes the request for a block that has not arrived out of the queue
	failures int
	held     held
}

func newFetcher(ctx context.Context, c *cache.Cache) *fetcher {
	f := &fetcher{ctx: ctx, cache: c, ahead: semaphore.NewWeighted(aheadBytes), hurry: map[*block]func(){}}
	f.held = held{blocks: map[*block]*heldBlock{}, room: semaphore.NewWeighted(unreadBytes)}
	f.blocks.Drop = content.drop
	return f
}

type blockID struct {
	object *remote.Object
	extent
}

func (id blockID) key() string {
	return fmt.Sprintf("%s block(%d,%d)", id.object.Identity, id.start, id.end)
}

type block = flight.Call[blockID, content]

func leave(blocks []*block) {
	for _, b := range blocks {
		b.Release()
	}
}

// request returns the blocks, which are adjacent, and sees to it that they come. The caller leaves them.
// If a reader is waiting for them, they do not queue.
func (f *fetcher) request(object *remote.Object, extents []extent, waiting bool) []*block {
	blocks := make([]*block, len(extents))
	var fresh []*block
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, place := range extents {
		var isNew bool
		if blocks[i], isNew = f.blocks.Join(blockID{object, place}); isNew {
			fresh = append(fresh, blocks[i])
		}
	}
	// Goroutines start in any order, and the nearest span should be first in the queue.
	var previous chan struct{}
	for len(fresh) > 0 {
		n := 1
		for n < len(fresh) && fresh[n].Key.start == fresh[n-1].Key.end && fresh[n].Key.end-fresh[0].Key.start <= spanBytes {
			n++
		}
		queueing, hurry := context.WithCancel(f.ctx)
		for _, b := range fresh[:n] {
			f.hurry[b] = hurry
		}
		s := &span{fetcher: f, blocks: fresh[:n], failuresBefore: f.failures, previous: previous, started: make(chan struct{})}
		go func() {
			defer hurry()
			s.fetch(queueing)
		}()
		fresh, previous = fresh[n:], s.started
	}
	for _, b := range blocks {
		if hurry := f.hurry[b]; waiting && hurry != nil {
			hurry()
			f.held.noteMiss()
		}
	}
	return blocks
}

// A span is a row of adjacent blocks. It takes one request for each run of them that the cache lacks.
type span struct {
	*fetcher
	blocks            []*block
	failuresBefore    int
	previous, started chan struct{}
	inMemory, hasRoom bool

	stream  io.ReadCloser
	at, end int64 // of the stream
}

// fetch waits for its turn as long as queueing lasts. Work ahead is given up if any fetch has failed since it was asked for.
func (s *span) fetch(queueing context.Context) {
	if s.previous != nil {
		select {
		case <-s.previous:
		case <-queueing.Done():
		}
	}
	size := s.blocks[len(s.blocks)-1].Key.end - s.blocks[0].Key.start
	s.inMemory = isCramped(s.cache)
	s.hasRoom = s.inMemory && s.held.room.Acquire(queueing, size) == nil
	var failure error
	if weight := max(size, dataBlock); s.ahead.Acquire(queueing, weight) == nil {
		defer s.ahead.Release(weight)
		s.mu.Lock()
		if s.failures != s.failuresBefore {
			failure = errGivenUp
		}
		s.mu.Unlock()
	}
	if failure == nil {
		if failure = fetching.Acquire(s.ctx, 1); failure == nil {
			defer fetching.Release(1)
		}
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

// get takes a block from the cache, or fetches it into the cache. If the disk is full, it does without.
func (s *span) get(i int) (_ content, err error) {
	defer fault.Contain("a fetch", &err)
	id := s.blocks[i].Key
	var memory content
	download := func() error {
		memory = newMemory(id.size())
		_, err := io.ReadFull(s.streamAt(i), memory.data)
		return err
	}
	file, err := s.cache.Get(id.key(), id.size(), func(dst io.WriterAt) error {
		if !s.inMemory {
			return copyBlock(dst, s.streamAt(i), id.size())
		}
		if err := download(); err != nil {
			return err
		}
		_, err := dst.WriteAt(memory.data, 0)
		return err
	})
	switch {
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
		if err = nil; memory.data == nil {
			err = download()
		}
	case err != nil:
	case !s.inMemory:
		return content{file: file}, nil
	default:
		defer file.Close()
		if memory.data == nil {
			memory = newMemory(id.size())
			err = content{file: file}.read(memory.data, 0)
		}
	}
	return memory, err
}

// streamAt returns a stream that stands at the start of a block. A second call for that block makes a new request.
func (s *span) streamAt(i int) io.Reader {
	id := s.blocks[i].Key
	if s.stream == nil || s.at != id.start || s.at == s.end {
		if s.stream != nil {
			s.stream.Close()
		}
		s.end = id.end
		for _, next := range s.blocks[i+1:] {
			if s.cache.Has(next.Key.key()) {
				break
			}
			s.end = next.Key.end
		}
		s.stream = id.object.Read(s.ctx, id.start, s.end-id.start)
	}
	s.at = id.end
	return s.stream
}

// copyBuffers are small enough to stay in a core's own cache between the two copies.
var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func copyBlock(dst io.WriterAt, src io.Reader, size int64) error {
	buffer := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buffer)
	for offset := int64(0); offset < size; offset += int64(len(buffer)) {
		piece := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := io.ReadFull(src, piece); err != nil {
			return err
		}
		if _, err := dst.WriteAt(piece, offset); err != nil {
			return err
		}
	}
	return nil
}

// finish tells a block's readers how it went. A failed one is forgotten, so that the next read tries again.
func (s *span) finish(b *block, got content, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.hurry, b)
	if err == nil && s.ctx.Err() == nil {
		s.fetcher.blocks.Join(b.Key)
		s.held.add(b, got, s.hasRoom)
	} else {
		if s.hasRoom {
			s.held.room.Release(b.Key.size())
		}
		if !errors.Is(err, errGivenUp) {
			s.failures++
		}
	}
	b.Finish(got, err)
}

// read fills p with the object's bytes from offset, which the extents cover.
func (f *fetcher) read(ctx context.Context, object *remote.Object, extents []extent, p []byte, offset int64) error {
	blocks := f.request(object, extents, true)
	defer leave(blocks)
	for i, b := range blocks {
		got, err := b.Wait(ctx)
		if errors.Is(err, errGivenUp) { // it was asked for ahead; this reader deserves a try of its own
			return f.read(ctx, object, extents[i:], p, offset)
		}
		n := min(int64(len(p)), b.Key.end-offset)
		if err == nil {
			err = got.read(p[:n], offset-b.Key.start)
		}
		if err != nil {
			return err
		}
		if got.file == nil {
			f.mu.Lock()
			f.held.noteRead(b, n)
			f.mu.Unlock()
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

func (f *fetcher) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held.clear()
}
