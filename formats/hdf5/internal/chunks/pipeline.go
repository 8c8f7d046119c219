package chunks

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

const (
	everyFilter = math.MaxUint32
	unknownSize = -1
	readBytes   = 64 << 10
)

var errTooLong = errors.New("it holds more data than a chunk does")

// pipeline reads one chunk after another through the filters, reusing its buffers.
type pipeline struct {
	*step
	file   *file
	stored uint64 // the total stored bytes of the chunks so far

	cell     []int64
	record   chunkRecord
	applied  []Filter
	out      *bufio.Reader
	offset   int64
	inflated *bufio.Reader // the input of the inflater that reaches the chunk's end

	buffers   pool[bufio.Reader]
	inflaters pool[io.ReadCloser]
	lzfs      pool[lzfReader]
	zstds     pool[*zstd.Decoder]
	lz4       lz4Chunk
	shuffle   unshuffler
}

// A pool hands out values, and reuses them after used is reset to 0.
type pool[T any] struct {
	all  []*T
	used int
}

func (s *pool[T]) get() *T {
	if s.used == len(s.all) {
		s.all = append(s.all, new(T))
	}
	s.used++
	return s.all[s.used-1]
}

func (p *pipeline) start(cell []int64, e chunkRecord) error {
	if err := p.file.checkRange("a chunk", e.address, e.length); err != nil {
		return err
	}
	p.stored += e.length
	if p.stored > uint64(p.file.size) {
		return fault.Corrupt("the chunks overlap: together they are larger than the file")
	}
	p.cell = cell
	p.record = e
	p.offset = 0
	p.applied = p.applied[:0]
	p.inflated = nil
	p.buffers.used = 0
	p.inflaters.used = 0
	p.lzfs.used = 0
	p.zstds.used = 0
	p.lz4.decoded = false
	for i, f := range p.Filters {
		if e.skipped>>i&1 == 0 {
			p.applied = append(p.applied, f)
		}
	}
	r, err := p.open(0)
	p.out = p.buffered(r)
	return p.classify(err)
}

// readAt fills b from the decoded chunk. It only moves forward.
func (p *pipeline) readAt(b []byte, offset int64) error {
	_, err := p.out.Discard(int(offset - p.offset))
	if err == nil {
		_, err = io.ReadFull(p.out, b)
	}
	p.offset = offset + int64(len(b))
	return p.classify(err)
}

// finish reads to the end of the chunk, where the checksums are.
func (p *pipeline) finish() error {
	if err := p.readAt(nil, p.chunkBytes); err != nil {
		return err
	}
	if err := expectEnd(p.out); err != nil {
		return p.classify(err)
	}
	// The inflater stops at its own end marker. Drain its input, so that a checksum filter below it is verified too.
	if p.inflated == nil {
		return nil
	}
	_, err := p.inflated.Discard(math.MaxInt)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return p.classify(err)
}

func (p *pipeline) classify(err error) error {
	switch {
	case err == nil:
		return nil
	case p.file.err != nil:
		return p.file.err
	case errors.Is(err, tensor.ErrUnsupported):
		return err
	case codec.IsOverZstdWindow(err):
		return fault.Unsupported("chunk %v asks for a zstd window over the limit of %d bytes",
			tensor.Shape(p.cell), zstdWindow(p.Filters))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		err = fmt.Errorf("it ends before its %d bytes are complete", p.chunkBytes)
	}
	return fault.Corrupt("chunk %v is damaged: %w", tensor.Shape(p.cell), err)
}

// open returns a new reader of the data that the writer passed to the filter applied[level]. For the level after the
// last filter, that is the stored bytes.
func (p *pipeline) open(level int) (io.Reader, error) {
	if level == len(p.applied) {
		return io.NewSectionReader(p.file, int64(p.record.address), int64(p.record.length)), nil
	}
	f := p.applied[level]
	below := func() (io.Reader, error) { return p.open(level + 1) }
	if f.ID == shuffleFilter {
		size, err := p.sizeAt(level + 1)
		if err != nil {
			return nil, err
		}
		return &p.shuffle, p.shuffle.reset(below, size, int64(f.Values[0]), p.bandBytes)
	}
	r, err := below()
	if err != nil {
		return nil, err
	}
	switch f.ID {
	case fletcherFilter:
		return &fletcherReader{src: p.buffered(r)}, nil
	case lzfFilter:
		z := p.lzfs.get()
		*z = lzfReader{src: p.buffered(r), out: z.out[:0]}
		return z, nil
	case bzip2Filter:
		return bzip2.NewReader(p.buffered(r)), nil
	case lz4Filter:
		if !p.lz4.decoded {
			err = p.lz4.decode(p.buffered(r), p.chunkBytes+growth(p.applied[:level]))
		}
		return bytes.NewReader(p.lz4.data), err
	case zstdFilter:
		z := p.zstds.get()
		if *z == nil {
			if *z, err = codec.NewZstdDecoder(zstdWindow(p.Filters)); err != nil {
				return nil, err
			}
		}
		return *z, (*z).Reset(p.buffered(r))
	}
	z := p.inflaters.get()
	p.inflated = p.buffered(r)
	if used, ok := (*z).(zlib.Resetter); ok {
		return *z, used.Reset(p.inflated, nil)
	}
	*z, err = zlib.NewReader(p.inflated)
	return *z, err
}

// sizeAt returns the length of what open(level) reads. It must decode the data only for a level between two
// compressors.
func (p *pipeline) sizeAt(level int) (int64, error) {
	if added := growth(p.applied[:level]); added != unknownSize {
		return p.chunkBytes + added, nil
	}
	if added := growth(p.applied[level:]); added != unknownSize {
		return max(int64(p.record.length)-added, 0), nil
	}
	r, err := p.open(level)
	if err != nil {
		return 0, err
	}
	return io.Copy(io.Discard, r)
}

// growth returns the bytes that filters add to their input, or unknownSize if one of them compresses.
func growth(filters []Filter) (added int64) {
	for _, f := range filters {
		switch {
		case f.ID == fletcherFilter:
			added += fletcherSize
		case f.compresses():
			return unknownSize
		}
	}
	return added
}

func (p *pipeline) buffered(r io.Reader) *bufio.Reader {
	b := p.buffers.get()
	if b.Size() == 0 {
		*b = *bufio.NewReaderSize(nil, readBytes)
	}
	b.Reset(r)
	return b
}

func expectEnd(r io.Reader) error {
	var one [1]byte
	_, err := io.ReadFull(r, one[:])
	switch {
	case err == nil:
		return errTooLong
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}
