package fs

import (
	"context"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/source/flight"
	"tensorfs/internal/source/readahead"
)

// computeAhead starts at the second large read in a row. Its lead is a whole number of requests,
// so that a chunk is as a rule just what the next one asks for.
var computeAhead = readahead.Policy{MinRun: requestSize + 1, Factor: 4, MaxWindow: readahead.Cores * requestSize}

// aheadBuffers bounds that work and its memory, for all readers together.
type aheadBuffers struct {
	slots chan struct{}
	pool  sync.Pool
}

func newAheadBuffers() *aheadBuffers {
	// Three readers get their full lead at once.
	slots := min(3*max(readahead.Cores, 4), backgroundRequests/2)
	return &aheadBuffers{make(chan struct{}, slots), sync.Pool{New: func() any { return new([requestSize]byte) }}}
}

// take returns nil if all are in use.
func (b *aheadBuffers) take() []byte {
	select {
	case b.slots <- struct{}{}:
		return b.pool.Get().(*[requestSize]byte)[:]
	default:
		return nil
	}
}

func (b *aheadBuffers) give(buffer []byte) {
	b.pool.Put((*[requestSize]byte)(buffer[:requestSize]))
	<-b.slots
}

// ahead serves a file that has no mapping to slice. Once its reader goes through
// it in large steps, the next bytes are computed while the reader takes the last.
type ahead struct {
	reader  *array.Reader
	buffers *aheadBuffers
	window  readahead.Window
	open    context.Context // ends when the file is closed
	cancel  func()
	working sync.WaitGroup

	mu     sync.Mutex
	chunks []*chunk // in order
}

func newAhead(reader *array.Reader, buffers *aheadBuffers) *ahead {
	a := &ahead{reader: reader, buffers: buffers, window: readahead.Window{Policy: computeAhead}}
	a.open, a.cancel = context.WithCancel(context.Background())
	return a
}

type chunk struct {
	owner  *aheadBuffers
	offset int64
	data   []byte // the start of a buffer of owner's
	done   chan struct{}
	err    error
}

// A chunk can be a reply. With Slices, go-fuse calls Done only after it has been sent.

func (c *chunk) Slices() ([][]byte, fuse.Status)    { return [][]byte{c.data}, fuse.OK }
func (c *chunk) Bytes([]byte) ([]byte, fuse.Status) { return c.data, fuse.OK }
func (c *chunk) Size() int                          { return len(c.data) }

func (c *chunk) Done() {
	<-c.done
	c.owner.give(c.data)
}

// read returns len(p) bytes that lie within the file, in p or in a chunk.
func (a *ahead) read(ctx context.Context, p []byte, offset int64) (fuse.ReadResult, error) {
	// A second thread on the same open file does not wait for the first.
	if !a.mu.TryLock() {
		return fuse.ReadResultData(p), a.reader.Read(ctx, p, offset)
	}
	defer a.mu.Unlock()
	whole, n := a.take(ctx, p, offset)
	if end := offset + int64(len(p)); len(p) >= directSize {
		a.compute(a.window.Advance(offset, end, a.reader.PieceEnd(end-1)))
	}
	// At least the last bytes are read afresh, which fails if the source has changed meanwhile.
	n = max(min(n, len(p)-8), 0)
	err := a.reader.Read(ctx, p[n:], offset+int64(n))
	switch {
	case whole == nil:
		return fuse.ReadResultData(p), err
	case err != nil:
		whole.Done()
	}
	return whole, err
}

// take returns how much of p has been computed. It hands over a chunk that is just those bytes, and otherwise copies them.
func (a *ahead) take(ctx context.Context, p []byte, offset int64) (whole *chunk, n int) {
	for len(a.chunks) > 0 && n < len(p) {
		c := a.chunks[0]
		skip := offset + int64(n) - c.offset
		switch {
		case skip < 0 && -skip <= computeAhead.MaxWindow: // the reader will get there
			return nil, n
		case skip < 0 || skip >= int64(len(c.data)) || !c.await(ctx): // if it failed, the read itself will meet the error
		case skip == 0 && n == 0 && len(c.data) == len(p):
			a.chunks = a.chunks[1:]
			return c, len(p)
		default:
			copied := copy(p[n:], c.data[skip:])
			if n += copied; copied < len(c.data[skip:]) {
				return nil, n
			}
		}
		a.chunks = a.chunks[1:]
		a.working.Go(c.Done)
	}
	return nil, n
}

// await reports whether the chunk has its bytes.
func (c *chunk) await(ctx context.Context) bool { return flight.Await(ctx, c.done) && c.err == nil }

func (a *ahead) compute(from, to int64) {
	// The page cache's reads can overtake each other, and then look like a new run over the same bytes.
	for _, c := range a.chunks {
		if end := c.offset + int64(len(c.data)); c.offset <= from && from < end {
			from = end
		}
	}
	for ; from < to; from += requestSize {
		buffer := a.buffers.take()
		if buffer == nil {
			return
		}
		c := &chunk{owner: a.buffers, offset: from, data: buffer[:min(requestSize, to-from)], done: make(chan struct{})}
		a.chunks = append(a.chunks, c)
		go func() {
			defer close(c.done)
			defer fault.Contain("a read ahead", &c.err)
			c.err = a.reader.Read(a.open, c.data, c.offset)
		}()
	}
}

// close returns once nothing reads from the file any more.
func (a *ahead) close() {
	a.cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, c := range a.chunks {
		c.Done()
	}
	a.chunks = nil
	a.working.Wait()
}
