package extsort

import (
	"encoding/binary"
	"io"
	"sort"
)

// Pair is a value and the key that it is sorted by.
type Pair struct{ Key, Value uint64 }

// PairSize is the bytes of a stored Pair.
const PairSize = 16

// A Reader starts with small reads, since many stop after a few pairs.
const firstRead, maxRead = 4 << 10, 32 << 10

// Reader reads stored pairs in order.
type Reader struct {
	src          io.ReaderAt
	offset, end  int64
	buffer, rest []byte
	err          error
}

// NewReader returns a reader of the pairs from first up to end.
func NewReader(src io.ReaderAt, first, end int64) *Reader {
	return &Reader{src: src, offset: first * PairSize, end: end * PairSize}
}

// Next returns the next pair. It reports false at the end or after an error.
func (r *Reader) Next() (Pair, bool) {
	if len(r.rest) == 0 && !r.refill() {
		return Pair{}, false
	}
	pair := Pair{binary.LittleEndian.Uint64(r.rest), binary.LittleEndian.Uint64(r.rest[8:])}
	r.rest = r.rest[PairSize:]
	return pair, true
}

// Err returns the error that stopped Next, if any did.
func (r *Reader) Err() error { return r.err }

func (r *Reader) refill() bool {
	if r.offset == r.end || r.err != nil {
		return false
	}
	size := min(max(firstRead, 8*int64(len(r.buffer))), maxRead, r.end-r.offset)
	if size > int64(len(r.buffer)) {
		r.buffer = make([]byte, size)
	}
	if n, err := r.src.ReadAt(r.buffer[:size], r.offset); int64(n) < size {
		r.err = err
		return false
	}
	r.rest = r.buffer[:size]
	r.offset += size
	return true
}

// Search returns the position of the first of count sorted pairs whose key is at least key.
func Search(src io.ReaderAt, count int64, key uint64) (position int64, err error) {
	var stored [8]byte
	position = int64(sort.Search(int(count), func(i int) bool {
		if err == nil {
			_, err = src.ReadAt(stored[:], int64(i)*PairSize)
		}
		return binary.LittleEndian.Uint64(stored[:]) >= key
	}))
	return position, err
}

// Writer stores pairs one after another.
type Writer struct {
	dst    io.Writer
	buffer []byte
	err    error
}

// NewWriter returns a writer to the start of dst.
func NewWriter(dst io.WriterAt) *Writer {
	return &Writer{dst: io.NewOffsetWriter(dst, 0), buffer: make([]byte, 0, 256<<10)}
}

// Put adds a pair. It reports false once a write has failed; Flush says why.
func (w *Writer) Put(pair Pair) bool {
	w.buffer = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(w.buffer, pair.Key), pair.Value)
	if len(w.buffer) == cap(w.buffer) {
		return w.Flush() == nil
	}
	return w.err == nil
}

// Flush writes what is buffered, and returns the first error of any write.
func (w *Writer) Flush() error {
	if w.err == nil && len(w.buffer) > 0 {
		_, w.err = w.dst.Write(w.buffer)
	}
	w.buffer = w.buffer[:0]
	return w.err
}
