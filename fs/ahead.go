package fs

import (
	"sync"

	"tensorfs/internal/content"
)

// aheadChunks is how far one reader's bytes are computed ahead of it.
const aheadChunks = 3

// aheadBuffers bounds that work, and its memory, for all readers together.
type aheadBuffers struct {
	slots chan struct{}
	pool  sync.Pool
}

func newAheadBuffers() *aheadBuffers {
	return &aheadBuffers{make(chan struct{}, 4*aheadChunks), sync.Pool{New: func() any { return new([requestSize]byte) }}}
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
	offset int64
	buffer *[requestSize]byte
	data   []byte
	done   sync.WaitGroup
	failed bool
}

// read fills p, which lies within the file.
func (a *ahead) read(reader content.Reader, p []byte, offset int64) error {
	// A second thread on the same open file does not wait for the first.
	if !a.mu.TryLock() {
		return readFull(reader, p, offset)
	}
	defer a.mu.Unlock()
	if offset != a.next {
		a.run = 0
		a.drop()
	}
	a.next, a.run = offset+int64(len(p)), a.run+int64(len(p))
	n := a.take(p, offset)
	if a.run > requestSize && len(p) >= directSize {
		a.extend(reader)
	}
	// At least the last bytes are read afresh, which fails if the source has changed meanwhile.
	n = max(min(n, len(p)-8), 0)
	return readFull(reader, p[n:], offset+int64(n))
}

// take copies what has been computed of p, and returns how much that is.
func (a *ahead) take(p []byte, offset int64) (n int) {
	for len(a.chunks) > 0 && n < len(p) {
		c := a.chunks[0]
		if c.done.Wait(); c.failed {
			a.drop() // the read itself will meet the error, if it reaches that far
			break
		}
		rest := c.data[offset+int64(n)-c.offset:]
		copied := copy(p[n:], rest)
		if n += copied; copied == len(rest) {
			a.release(c)
			a.chunks = a.chunks[1:]
		}
	}
	return n
}

func (a *ahead) extend(reader content.Reader) {
	for len(a.chunks) < aheadChunks {
		offset := a.next
		if n := len(a.chunks); n > 0 {
			offset = a.chunks[n-1].offset + requestSize
		}
		if offset >= reader.Size() {
			return
		}
		select {
		case a.buffers.slots <- struct{}{}:
		default:
			return
		}
		c := &chunk{offset: offset, buffer: a.buffers.pool.Get().(*[requestSize]byte)}
		c.data = c.buffer[:min(requestSize, reader.Size()-offset)]
		c.done.Go(func() {
			c.failed = true
			defer func() { _ = recover() }() // likewise left to the read itself
			c.failed = readFull(reader, c.data, c.offset) != nil
		})
		a.chunks = append(a.chunks, c)
	}
}

func (a *ahead) release(c *chunk) {
	c.done.Wait()
	a.buffers.pool.Put(c.buffer)
	<-a.buffers.slots
}

// drop returns once nothing reads from the file any more.
func (a *ahead) drop() {
	for _, c := range a.chunks {
		a.release(c)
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
