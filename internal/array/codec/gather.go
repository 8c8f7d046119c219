package codec

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
)

const (
	tileBytes = 4 << 20
	// Reading over a gap of this size costs less than a second system call.
	cheapGap = 1 << 10
)

// Gather returns the step that puts a strided view in C order. Elements are
// width bytes wide; offset and strides count bytes and are not negative.
// The caller has checked that the view's size and extent do not overflow.
func Gather(width, offset int64, shape tensor.Shape, strides []int64) tensor.Step {
	return &gatherStep{width: width, offset: offset, shape: shape, strides: strides}
}

type gatherStep struct {
	width, offset int64
	shape         tensor.Shape
	strides       []int64
}

func (s *gatherStep) Name() string { return "strided" }

func (s *gatherStep) Key() string {
	return fmt.Sprintf("strided(%d,%d,%v,%v)", s.width, s.offset, s.shape, s.strides)
}

func (s *gatherStep) Size() int64 {
	elements, _ := s.shape.Elements()
	return elements * s.width
}

// Decode moves the view a tile at a time. Tiles are long both along the axes
// that are contiguous in src and along those that are in dst, so that even a
// transposition of gigabytes reads and writes in long runs.
func (s *gatherStep) Decode(dst io.WriterAt, src *io.SectionReader) error {
	if s.Size() == 0 {
		return nil
	}
	shape, from, to := s.sides()
	tile := chooseTile(shape, from, to)

	var in, out []byte
	corner, extent := make([]int64, len(shape)), make([]int64, len(shape))
	for more := true; more; more = advance(corner, tile, shape) {
		for axis := range shape {
			extent[axis] = min(tile[axis], shape[axis]-corner[axis])
		}
		read, write := from.pack(extent), to.pack(extent)
		in = slices.Grow(in[:0], int(read.size))[:read.size]
		out = slices.Grow(out[:0], int(write.size))[:write.size]
		err := from.eachRun(read, corner, in, func(run []byte, at int64) error {
			return readAt(src, run, s.offset+at)
		})
		if err != nil {
			return err
		}
		copyStrided(out, in, extent, write.strides, read.strides, s.width)
		err = to.eachRun(write, corner, out, func(run []byte, at int64) error {
			_, err := dst.WriteAt(run, at)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// sides drops the axes of size one, and describes the rest in src and in dst.
func (s *gatherStep) sides() (shape []int64, from, to side) {
	var strides []int64
	for axis, size := range s.shape {
		if size > 1 {
			shape = append(shape, size)
			strides = append(strides, s.strides[axis])
		}
	}
	if shape == nil {
		shape, strides = []int64{1}, []int64{s.width}
	}
	return shape, newSide(s.width, cheapGap, strides), newSide(s.width, 0, RowMajor(shape, s.width))
}

// RowMajor returns the strides of a C-order array whose elements are width apart.
func RowMajor(shape []int64, width int64) []int64 {
	strides := make([]int64, len(shape))
	for axis, size := range slices.Backward(shape) {
		strides[axis] = width
		width *= size
	}
	return strides
}

// A side is the array's layout in the step's input or output.
type side struct {
	width, gap int64 // one read or write may span gaps up to gap
	strides    []int64
	axes       []int // fastest first
}

func newSide(width, gap int64, strides []int64) side {
	axes := make([]int, len(strides))
	for axis := range axes {
		axes[axis] = axis
	}
	slices.SortStableFunc(axes, func(a, b int) int { return cmp.Compare(strides[a], strides[b]) })
	return side{width, gap, strides, axes}
}

// A packing is a tile's layout in a buffer: runs that each take one system call.
type packing struct {
	run, size int64   // the bytes of one run, and of all
	strides   []int64 // in the buffer
	runs      []int64 // how many runs lie along each axis
}

func (s side) pack(extent []int64) packing {
	p := packing{run: s.width, size: s.width, strides: make([]int64, len(extent)), runs: make([]int64, len(extent))}
	for _, axis := range s.axes {
		if stride := s.strides[axis]; p.run == p.size && stride <= p.run+s.gap {
			p.strides[axis], p.runs[axis] = stride, 1
			p.run += (extent[axis] - 1) * stride
			p.size = p.run
		} else {
			p.strides[axis], p.runs[axis] = p.size, extent[axis]
			p.size *= extent[axis]
		}
	}
	return p
}

func (s side) eachRun(p packing, corner []int64, buffer []byte, visit func(run []byte, at int64) error) error {
	index, ones := make([]int64, len(corner)), slices.Repeat([]int64{1}, len(corner))
	for more := true; more; more = advance(index, ones, p.runs) {
		var inBuffer, inFile int64
		for axis, i := range index {
			inBuffer += i * p.strides[axis]
			inFile += (corner[axis] + i) * s.strides[axis]
		}
		if err := visit(buffer[inBuffer:][:p.run], inFile); err != nil {
			return err
		}
	}
	return nil
}

// chooseTile doubles the fastest unfinished axis of each side in turn, while both buffers fit.
func chooseTile(shape []int64, from, to side) []int64 {
	tile := slices.Repeat([]int64{1}, len(shape))
	for grown := true; grown; {
		grown = false
		for _, s := range []side{to, from} {
			next := slices.IndexFunc(s.axes, func(axis int) bool { return tile[axis] < shape[axis] })
			if next < 0 {
				break
			}
			larger, axis := slices.Clone(tile), s.axes[next]
			larger[axis] = min(2*tile[axis], shape[axis])
			if from.pack(larger).size <= tileBytes && to.pack(larger).size <= tileBytes {
				tile = larger
				grown = true
			}
		}
	}
	return tile
}

// advance steps index through a box in C order, and reports false at its end.
func advance(index, step, end []int64) bool {
	for axis := len(index) - 1; axis >= 0; axis-- {
		index[axis] += step[axis]
		if index[axis] < end[axis] {
			return true
		}
		index[axis] = 0
	}
	return false
}

func copyStrided(dst, src []byte, extent, dstStrides, srcStrides []int64, width int64) {
	count, to, from := extent[0], dstStrides[0], srcStrides[0]
	switch {
	case len(extent) > 1:
		for i := range count {
			copyStrided(dst[i*to:], src[i*from:], extent[1:], dstStrides[1:], srcStrides[1:], width)
		}
	case from == width:
		copy(dst, src[:count*width])
	case width == 2:
		for i := range count {
			*(*[2]byte)(dst[i*to:]) = [2]byte(src[i*from:])
		}
	case width == 4:
		for i := range count {
			*(*[4]byte)(dst[i*to:]) = [4]byte(src[i*from:])
		}
	default:
		for i := range count {
			copy(dst[i*to:], src[i*from:][:width])
		}
	}
}
