package chunks

import (
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

const (
	bandBytes  = 8 << 20
	pieceBytes = 1 << 20 // the size of each write, for a chunk that is too large for a band
)

// assembler writes the output. It handles every cell of the chunk grid in C order, so each byte is written exactly
// once. It gathers consecutive cells that form a box in a buffer, called a band, so that their rows go out in a few
// long writes.
type assembler struct {
	*step
	dst                      io.WriterAt
	pipeline                 *pipeline
	chunkStrides, outStrides []int64

	next           []int64 // the next cell to write, or nil after the last
	previous       []int64 // the last cell that the index listed
	corner, extent []int64 // of the cell being written, in elements

	bandShape              []int64 // nil if one chunk is too large
	bandExtent, bandStride []int64 // of the current band, cropped to the dataset
	bandOffset             int64   // of its corner in the output
	held, bandSize         int64   // the bytes in the band so far, and when it is complete
	buffer                 []byte
}

func newAssembler(s *step, dst io.WriterAt, p *pipeline) *assembler {
	rank := len(s.Shape)
	a := &assembler{
		step: s, dst: dst, pipeline: p,
		chunkStrides: codec.RowMajor(s.chunk, s.Width), outStrides: codec.RowMajor(s.Shape, s.Width),
		next: make([]int64, rank), corner: make([]int64, rank), extent: make([]int64, rank),
		bandExtent: make([]int64, rank),
	}
	shape, size := make([]int64, rank), s.Width
	for i := range shape {
		shape[i] = min(s.chunk[i], s.Shape[i])
		size *= shape[i]
	}
	if size > s.bandBytes {
		a.buffer = make([]byte, min(size, pieceBytes/s.Width*s.Width))
		return a
	}
	for i := rank - 1; i >= 0; i-- {
		size /= shape[i]
		if fits := s.bandBytes / size; fits < s.Shape[i] {
			shape[i] = fits / s.chunk[i] * s.chunk[i]
			size *= shape[i]
			break
		}
		shape[i] = s.Shape[i]
		size *= shape[i]
	}
	a.bandShape, a.buffer = shape, make([]byte, size)
	return a
}

// add writes a stored chunk, after filling in any missing chunks before it.
func (a *assembler) add(cell []int64, e chunkRecord) error {
	if slices.Compare(cell, a.previous) <= 0 {
		return fault.Corrupt("the index names chunk %v twice or out of order", tensor.Shape(cell))
	}
	a.previous = append(a.previous[:0], cell...)
	for i := range cell {
		if cell[i] >= a.grid[i] { // left over from when the dataset was larger
			return nil
		}
	}
	for !slices.Equal(a.next, cell) {
		if err := a.writeCell(a.missing); err != nil {
			return err
		}
	}
	for i := range cell {
		if a.rawEdges && a.Shape[i]-cell[i]*a.chunk[i] < a.chunk[i] {
			e.skipped = everyFilter
		}
	}
	if err := a.pipeline.start(cell, e); err != nil {
		return err
	}
	if err := a.writeCell(a.pipeline.readAt); err != nil {
		return err
	}
	return a.pipeline.finish()
}

func (a *assembler) finish() error {
	for a.next != nil {
		if err := a.writeCell(a.missing); err != nil {
			return err
		}
	}
	return nil
}

func (a *assembler) missing(p []byte, _ int64) error {
	repeat(p, a.Fill)
	return nil
}

// writeCell writes the next cell. It calls read for whole elements, at increasing offsets within the chunk.
func (a *assembler) writeCell(read func(p []byte, offset int64) error) error {
	for i, at := range a.next {
		a.corner[i] = at * a.chunk[i]
		a.extent[i] = min(a.chunk[i], a.Shape[i]-a.corner[i])
	}
	if !advance(a.next, a.grid) {
		a.next = nil
	}
	if a.bandShape == nil {
		return a.stream(read)
	}
	if a.held == 0 {
		for i := range a.bandExtent {
			a.bandExtent[i] = min(a.bandShape[i], a.Shape[i]-a.corner[i])
		}
		a.bandStride = codec.RowMajor(a.bandExtent, a.Width)
		a.bandOffset = dot(a.corner, a.outStrides)
		a.bandSize = a.bandExtent[0] * a.bandStride[0]
	}
	var start int64
	for i, at := range a.corner {
		start += at % a.bandShape[i] * a.bandStride[i]
	}
	err := runs(a.extent, a.chunkStrides, a.bandStride, func(from, to, length int64) error {
		a.held += length
		return read(a.buffer[start+to:][:length], from)
	})
	if err != nil || a.held < a.bandSize {
		return err
	}
	a.held = 0
	return runs(a.bandExtent, a.bandStride, a.outStrides, func(from, to, length int64) error {
		_, err := a.dst.WriteAt(a.buffer[from:][:length], a.bandOffset+to)
		return err
	})
}

// stream writes a large chunk piece by piece, joining rows that are neighbours in the output.
func (a *assembler) stream(read func(p []byte, offset int64) error) error {
	start, capacity := dot(a.corner, a.outStrides), int64(len(a.buffer))
	var at, held int64
	flush := func() error {
		_, err := a.dst.WriteAt(a.buffer[:held], start+at)
		return err
	}
	err := runs(a.extent, a.chunkStrides, a.outStrides, func(from, to, length int64) error {
		for length > 0 {
			if held == capacity || to != at+held {
				if err := flush(); err != nil {
					return err
				}
				at, held = to, 0
			}
			n := min(length, capacity-held)
			if err := read(a.buffer[held:][:n], from); err != nil {
				return err
			}
			held += n
			from += n
			to += n
			length -= n
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}
