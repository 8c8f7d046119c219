package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"tensorfs/cache"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/source/remote"
)

const (
	// spanBytes is the most that one request asks for. Several run side by side.
	spanBytes = 4 << 20
	// aheadRequests bounds the requests that no reader is waiting for yet.
	aheadRequests = 16
)

// heldBlocks stay open, so that what was fetched ahead is still there when it is read, however small the cache.
var heldBlocks = min(256, Descriptors())

var errGivenUp = errors.New("not fetched, after another fetch failed")

// An extent is a block's place in its object.
type extent struct{ start, end int64 }

// fetcher brings blocks of a model's objects into the cache.
type fetcher struct {
	ctx   context.Context
	cache *cache.Cache
	ahead chan struct{}

	blocks flight.Group[blockID, *os.File]

	mu       sync.Mutex
	hurry    map[*block]func() // takes the request for a block that has not arrived out of the queue
	failures int
	held     []*block // those that have arrived, oldest first
}

func newFetcher(ctx context.Context, c *cache.Cache) *fetcher {
	f := &fetcher{ctx: ctx, cache: c, ahead: make(chan struct{}, aheadRequests), hurry: map[*block]func(){}}
	f.blocks.Drop = func(file *os.File) { file.Close() }
	return f
}

type blockID struct {
	object *remote.Object
	extent
}

func (id blockID) key() string {
	return fmt.Sprintf("%s block(%d,%d)", id.object.Identity, id.start, id.end)
}

type block = flight.Call[blockID, *os.File]

func leave(blocks []*block) {
	for _, b := range blocks {
		b.Leave()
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
		} else if hurry := f.hurry[blocks[i]]; waiting && hurry != nil {
			hurry()
		}
	}
	for len(fresh) > 0 {
		n := 1
		for n < len(fresh) && fresh[n].Key.start == fresh[n-1].Key.end && fresh[n].Key.end-fresh[0].Key.start <= spanBytes {
			n++
		}
		wanted := make(chan struct{})
		hurry := sync.OnceFunc(func() { close(wanted) })
		for _, b := range fresh[:n] {
			f.hurry[b] = hurry
		}
		if waiting {
			hurry()
		}
		go f.fetch(fresh[:n], wanted, f.failures)
		fresh = fresh[n:]
	}
	return blocks
}

// fetch fills a span of adjacent blocks, with one request for each run that the cache lacks.
// Work ahead is given up if any fetch has failed since it was asked for.
func (f *fetcher) fetch(span []*block, wanted <-chan struct{}, failures int) {
	var failure error
	select {
	case <-wanted:
	case f.ahead <- struct{}{}:
		defer func() { <-f.ahead }()
		f.mu.Lock()
		if f.failures != failures {
			failure = errGivenUp
		}
		f.mu.Unlock()
	}
	var stream io.ReadCloser
	var at, end int64
	for i, call := range span {
		b := call.Key
		if failure != nil {
			f.finish(call, nil, failure)
			continue
		}
		file, err := f.cache.Get(b.key(), b.end-b.start, func(dst io.WriterAt) error {
			if stream == nil || at != b.start || at == end {
				if stream != nil {
					stream.Close()
				}
				end = b.end
				for _, next := range span[i+1:] {
					if f.cache.Has(next.Key.key()) {
						break
					}
					end = next.Key.end
				}
				stream = b.object.Read(f.ctx, b.start, end-b.start)
			}
			at = b.end
			return copyBlock(dst, stream, b.end-b.start)
		})
		f.finish(call, file, err)
		failure = err
	}
	if stream != nil {
		stream.Close()
	}
}

var blockBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

func copyBlock(dst io.WriterAt, src io.Reader, size int64) error {
	buffer := blockBuffers.Get().(*[256 << 10]byte)
	defer blockBuffers.Put(buffer)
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
func (f *fetcher) finish(b *block, file *os.File, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.hurry, b)
	if err == nil && f.ctx.Err() == nil {
		f.blocks.Join(b.Key)
		f.held = append(f.held, b)
		f.dropOldest(len(f.held) - heldBlocks)
	} else if !errors.Is(err, errGivenUp) {
		f.failures++
	}
	b.Finish(file, err)
}

func (f *fetcher) dropOldest(count int) {
	leave(f.held[:max(count, 0)])
	f.held = slices.Delete(f.held, 0, max(count, 0))
}

// read fills p with the object's bytes from offset, which the extents cover.
func (f *fetcher) read(ctx context.Context, object *remote.Object, extents []extent, p []byte, offset int64) error {
	blocks := f.request(object, extents, true)
	defer leave(blocks)
	for i, b := range blocks {
		file, err := b.Wait(ctx)
		if errors.Is(err, errGivenUp) { // it was asked for ahead; this reader deserves a try of its own
			return f.read(ctx, object, extents[i:], p, offset)
		}
		n := min(int64(len(p)), b.Key.end-offset)
		if err == nil {
			if _, err = file.ReadAt(p[:n], offset-b.Key.start); errors.Is(err, io.EOF) {
				err = errors.New("its entry in the cache was cut short")
			}
		}
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

func (f *fetcher) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropOldest(len(f.held))
}
