package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/internal/content"
)

// aheadChunks is how far one reader's bytes are computed ahead of it.
const aheadChunks = 3

// aheadBuffers bounds that work, and its memory, for all readers together.
type aheadBuffers struct {
	spare *spareCore
	slots chan struct{}
	pool  sync.Pool
}

func newAheadBuffers(spare *spareCore) *aheadBuffers {
	return &aheadBuffers{spare, make(chan struct{}, 4*aheadChunks), sync.Pool{New: func() any { return new([requestSize]byte) }}}
}

// ahead serves a file that has no mapping to slice. Once its reader goes through
// it in large steps, the next bytes are computed while the reader takes the last.
type ahead struct {
	buffers *aheadBuffers

	mu     sync.Mutex
	next   int64    // where the last read ended
	run    int64    // how many bytes were read in order up to there
	chunks []*chunk // adjacent, in order
}

type chunk struct {
	owner  *aheadBuffers
	offset int64
	buffer *[requestSize]byte
	data   []byte
	done   sync.WaitGroup
	failed bool
}

// A chunk can be a reply. With Slices, go-fuse calls Done only after it has been sent.
func (c *chunk) Slices() ([][]byte, fuse.Status)    { return [][]byte{c.data}, fuse.OK }
func (c *chunk) Bytes([]byte) ([]byte, fuse.Status) { return c.data, fuse.OK }
func (c *chunk) Size() int                          { return len(c.data) }

func (c *chunk) Done() {
	c.done.Wait()
	c.owner.pool.Put(c.buffer)
	<-c.owner.slots
}

// read returns len(p) bytes that lie within the file, in p or in a chunk.
func (a *ahead) read(reader content.Reader, p []byte, offset int64) (fuse.ReadResult, error) {
	// A second thread on the same open file does not wait for the first.
	if !a.mu.TryLock() {
		return fuse.ReadResultData(p), readFull(reader, p, offset)
	}
	defer a.mu.Unlock()
	if offset != a.next {
		a.run = 0
		a.drop()
	}
	a.next, a.run = offset+int64(len(p)), a.run+int64(len(p))
	whole, n := a.take(p, offset)
	if a.run > requestSize && len(p) >= directSize {
		a.extend(reader)
	}
	// At least the last bytes are read afresh, which fails if the source has changed meanwhile.
	n = max(min(n, len(p)-8), 0)
	err := readFull(reader, p[n:], offset+int64(n))
	switch {
	case whole == nil:
		return fuse.ReadResultData(p), err
	case err != nil:
		whole.Done()
	}
	return whole, err
}

// take returns how much of p has been computed. It hands over a chunk that is
// just those bytes, and otherwise copies them.
func (a *ahead) take(p []byte, offset int64) (whole *chunk, n int) {
	for len(a.chunks) > 0 && n < len(p) {
		c := a.chunks[0]
		if c.done.Wait(); c.failed {
			a.drop() // the read itself will meet the error, if it reaches that far
			break
		}
		if c.offset == offset && len(c.data) == len(p) {
			a.chunks = a.chunks[1:]
			return c, len(p)
		}
		rest := c.data[offset+int64(n)-c.offset:]
		copied := copy(p[n:], rest)
		if n += copied; copied == len(rest) {
			c.Done()
			a.chunks = a.chunks[1:]
		}
	}
	return nil, n
}

func (a *ahead) extend(reader content.Reader) {
	end := content.PieceEnd(reader, a.next-1)
	for len(a.chunks) < aheadChunks {
		offset := a.next
		if n := len(a.chunks); n > 0 {
			offset = a.chunks[n-1].offset + int64(len(a.chunks[n-1].data))
		}
		if offset >= end {
			return
		}
		select {
		case a.buffers.slots <- struct{}{}:
		default:
			return
		}
		c := &chunk{owner: a.buffers, offset: offset, buffer: a.buffers.pool.Get().(*[requestSize]byte)}
		c.data = c.buffer[:min(requestSize, end-offset)]
		c.done.Add(1)
		a.buffers.spare.run(func() {
			defer c.done.Done()
			c.failed = true
			defer func() { _ = recover() }() // likewise left to the read itself
			c.failed = readFull(reader, c.data, c.offset) != nil
		})
		a.chunks = append(a.chunks, c)
	}
}

// drop returns once nothing reads from the file any more.
func (a *ahead) drop() {
	for _, c := range a.chunks {
		c.Done()
	}
	a.chunks = nil
}

// readFull never comes up short: the kernel would take that for the end of the file.
func readFull(reader content.Reader, p []byte, offset int64) error {
	if n, err := reader.ReadAt(p, offset); n < len(p) {
		return err
	}
	return nil
}
