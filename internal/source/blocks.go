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
	"tensorfs/internal/source/remote"
)

const (
	// spanBytes is the most that one request asks for. Several run side by side.
	spanBytes = 4 << 20
	// aheadRequests bounds the requests that no reader is waiting for yet.
	aheadRequests = 16
	// heldBlocks stay open, so that what was fetched ahead is still there when
	// it is read, however small the cache.
	heldBlocks = 256
)

var errGivenUp = errors.New("not fetched, after another fetch failed")

// An extent is a block's place in its object.
type extent struct{ start, end int64 }

// fetcher brings blocks of a model's objects into the cache.
type fetcher struct {
	ctx   context.Context
	cache *cache.Cache
	ahead chan struct{}

	mu       sync.Mutex
	blocks   map[blockID]*block
	failures int
	held     []*block // those that have arrived, oldest first
}

type blockID struct {
	object *remote.Object
	extent
}

func (id blockID) key() string {
	return fmt.Sprintf("%s block(%d,%d)", id.object.Identity, id.start, id.end)
}

type block struct {
	blockID
	want    func() // says that a reader is waiting, which takes the block's request out of the queue
	arrived chan struct{}
	file    *os.File
	err     error
}

// request returns the blocks, which are adjacent, and sees to it that they come.
// If a reader is waiting for them, they do not queue.
func (f *fetcher) request(object *remote.Object, extents []extent, waiting bool) []*block {
	blocks := make([]*block, len(extents))
	var fresh []*block
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, place := range extents {
		id := blockID{object, place}
		if blocks[i] = f.blocks[id]; blocks[i] == nil {
			blocks[i] = &block{blockID: id, arrived: make(chan struct{})}
			f.blocks[id], fresh = blocks[i], append(fresh, blocks[i])
		} else if waiting {
			blocks[i].want()
		}
	}
	for len(fresh) > 0 {
		n := 1
		for n < len(fresh) && fresh[n].start == fresh[n-1].end && fresh[n].end-fresh[0].start <= spanBytes {
			n++
		}
		wanted := make(chan struct{})
		want := sync.OnceFunc(func() { close(wanted) })
		for _, b := range fresh[:n] {
			b.want = want
		}
		if waiting {
			want()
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
	for i, b := range span {
		if failure != nil {
			f.finish(b, nil, failure)
			continue
		}
		file, err := f.cache.Get(b.key(), b.end-b.start, func(dst io.WriterAt) error {
			if stream == nil || at != b.start || at == end {
				if stream != nil {
					stream.Close()
				}
				end = b.end
				for _, next := range span[i+1:] {
					if f.cache.Has(next.key()) {
						break
					}
					end = next.end
				}
				stream = b.object.Read(f.ctx, b.start, end-b.start)
			}
			at = b.end
			return copyBlock(dst, stream, b.end-b.start)
		})
		f.finish(b, file, err)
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
	b.file, b.err = file, err
	close(b.arrived)
	if err != nil {
		delete(f.blocks, b.blockID)
		if !errors.Is(err, errGivenUp) {
			f.failures++
		}
		return
	}
	f.held = append(f.held, b)
	if f.ctx.Err() != nil {
		f.dropOldest(len(f.held))
	}
	f.dropOldest(len(f.held) - heldBlocks)
}

func (f *fetcher) dropOldest(count int) {
	for _, b := range f.held[:max(count, 0)] {
		b.file.Close()
		delete(f.blocks, b.blockID)
	}
	f.held = slices.Delete(f.held, 0, max(count, 0))
}

// read copies from a block, at an offset in its object.
func (f *fetcher) read(b *block, p []byte, offset int64) error {
	for {
		<-b.arrived
		err := b.err
		if err == nil {
			_, err = b.file.ReadAt(p, offset-b.start)
		}
		switch {
		case b.err == nil && errors.Is(err, io.EOF):
			return errors.New("its entry in the cache was cut short")
		case !errors.Is(err, os.ErrClosed) && !errors.Is(err, errGivenUp) || f.ctx.Err() != nil:
			return err
		}
		b = f.request(b.object, []extent{b.extent}, true)[0] // it was dropped or given up meanwhile
	}
}

func (f *fetcher) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropOldest(len(f.held))
}
