// Package stream computes an array's next bytes on other cores while a reader takes the current ones.
//
// A [Stream] serves a reader that may ask for any offset, such as a process that reads a mounted file, and
// works ahead once the reads come in order. [Copy] serves a writer that knows all that it will read.
// Both deliver chunks in order, stop when cancelled, and take their buffers from [memory.Shared].
// Neither waits for a buffer: without one, the reader computes the bytes itself.
package stream

import (
	"context"
	"io"
	"sync"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/memory"
	"tensorfs/internal/source/readahead"
)

// minLargeRead is the smallest read that starts readahead. Smaller ones cost mostly their own overhead.
const minLargeRead = 128 << 10

// maxWindow is a whole number of chunks, so that a chunk is usually just what the next read asks for.
var maxWindow = readahead.Cores * ChunkSize

// policy starts readahead at the second consecutive full-sized read.
var policy = readahead.Policy{MinRun: ChunkSize + 1, Factor: 4, MaxWindow: maxWindow}

// A Stream reads an open array, with readahead. It is safe for concurrent use until Close.
type Stream struct {
	reader    *array.Reader
	window    readahead.Window
	scheduler scheduler
	ctx       context.Context // of the chunks; it ends at Close
	cancel    func()

	mu     sync.Mutex // held by the one read that uses the chunks
	chunks []*chunk   // in the order in which they were started
}

// New returns a stream over reader, which must stay open until the stream is closed. It starts no work yet.
func New(reader *array.Reader) *Stream { return newStream(reader, memory.Shared) }

func newStream(reader *array.Reader, budget *memory.Budget) *Stream {
	s := &Stream{reader: reader, window: readahead.Window{Policy: policy}, scheduler: scheduler{budget: budget}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// A Result is the bytes of one read.
type Result struct {
	Data  []byte
	chunk *chunk // that Data lies in, or nil if Data is the caller's own buffer
}

// Release ends the use of Data. Call it once, after the reply has been sent. It may come after [Stream.Close].
func (r Result) Release() {
	if r.chunk != nil {
		r.chunk.release()
	}
}

// Read returns the len(p) bytes at offset, which must lie within the array. They are in p or, to save
// a copy, in a buffer of the stream's. After an error there is nothing to release.
func (s *Stream) Read(ctx context.Context, p []byte, offset int64) (Result, error) {
	end := offset + int64(len(p))
	return s.read(ctx, p, offset, func() (from, to int64) {
		if len(p) < minLargeRead {
			return 0, 0
		}
		return s.window.Advance(offset, end, s.reader.PieceEnd(end-1))
	})
}

// WriteRange writes length bytes from offset to w. It works ahead from the start, and never past the range's end.
func (s *Stream) WriteRange(ctx context.Context, w io.Writer, offset, length int64) error {
	buffer := buffers.Get().(*[ChunkSize]byte)
	defer buffers.Put(buffer)
	for end := offset + length; offset < end; offset += ChunkSize {
		if ctx.Err() != nil { // a fast source never waits, and so never looks at ctx
			return context.Cause(ctx)
		}
		next := min(offset+ChunkSize, end)
		result, err := s.read(ctx, buffer[:next-offset], offset, func() (from, to int64) {
			if s.reader.IsMapped() { // stored bytes are quickest read by the core that writes them
				return 0, 0
			}
			return next, min(next+maxWindow, end)
		})
		if err != nil {
			return err
		}
		_, err = w.Write(result.Data)
		result.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

// read is [Stream.Read], and starts work on the range that ahead returns.
func (s *Stream) read(ctx context.Context, p []byte, offset int64, ahead func() (from, to int64)) (Result, error) {
	if !s.mu.TryLock() { // a second thread on the same open file does not wait for the first
		return Result{Data: p}, read(ctx, s.reader, p, offset)
	}
	s.scheduler.budget.Resume(s)
	defer s.endRead()

	whole, ready := s.take(ctx, p, offset)
	s.schedule(ahead())
	result := Result{Data: p}
	if whole != nil {
		result = Result{Data: whole.data(), chunk: whole}
	}
	if err := s.finish(ctx, p, offset, ready); err != nil {
		result.Release()
		return Result{}, err
	}
	return result, nil
}

// finish reads the bytes of p that the chunks did not have. A source that has changed fails it even if there are none.
func (s *Stream) finish(ctx context.Context, p []byte, offset int64, ready int) (err error) {
	defer fault.Contain("a read of a stream", &err)
	if ready > 0 && ready == len(p) {
		return s.reader.Recheck(ctx, offset+int64(ready))
	}
	return s.reader.Read(ctx, p[ready:], offset+int64(ready))
}

func (s *Stream) endRead() {
	hasChunks := len(s.chunks) > 0
	s.mu.Unlock()
	if hasChunks {
		s.scheduler.budget.Pause(s)
	}
}

// take returns how many of p's bytes the chunks have. If one chunk is exactly those bytes, it hands that over;
// otherwise it copies them into p. It discards the chunks that the reader has passed or jumped away from.
func (s *Stream) take(ctx context.Context, p []byte, offset int64) (whole *chunk, ready int) {
	for len(s.chunks) > 0 && ready < len(p) {
		c := s.chunks[0]
		at := offset + int64(ready)
		if at < c.offset && c.offset-at <= maxWindow { // the reader will get there
			break
		}
		// If the chunk failed, the read itself will meet the error again.
		if c.offset <= at && at < c.end() && c.wait(ctx) == nil {
			if c.offset == offset && c.length == int64(len(p)) && ready == 0 {
				s.chunks = s.chunks[1:]
				c.handOver()
				return c, len(p)
			}
			ready += copy(p[ready:], c.data()[at-c.offset:])
			if offset+int64(ready) < c.end() {
				break
			}
		}
		s.chunks = s.chunks[1:]
		c.discard()
	}
	return nil, ready
}

// schedule starts chunks for a range, as far as the budget allows.
func (s *Stream) schedule(from, to int64) {
	// Skip what is under way. The page cache's reads can overtake each other, and then look like a new pass.
	for _, c := range s.chunks {
		if c.offset <= from && from < c.end() {
			from = c.end()
		}
	}
	for ; from < to; from += ChunkSize {
		c := s.scheduler.start(s.ctx, s.reader, from, min(ChunkSize, to-from))
		if c == nil {
			return
		}
		s.chunks = append(s.chunks, c)
	}
}

// Reclaim implements [memory.Reclaimer]. The reader computes those bytes itself if it comes back.
func (s *Stream) Reclaim() {
	if s.mu.TryLock() {
		s.discardAll()
		s.mu.Unlock()
	}
}

func (s *Stream) discardAll() {
	for _, c := range s.chunks {
		c.discard()
	}
	s.chunks = nil
}

// Close cancels the readahead, and returns once that has stopped reading. It leaves the array's reader open.
func (s *Stream) Close() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduler.budget.Resume(s)
	s.discardAll()
	s.scheduler.running.Wait()
}
