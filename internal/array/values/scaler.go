package values

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
)

// A scaler computes the values of [Tiles].
type scaler[S float32 | float64] struct {
	grid
	tileOf  []int32 // or nil
	buffers *sync.Pool
}

// scaleBatch is how many codes are read at a time.
// So few are still in the processor's cache when they are scaled.
const scaleBatch = 64 << 10

// factors holds the scales, zero points and biases of the tiles that one batch touches.
type factors[S any] struct {
	scales        []S
	zeros, biases []float32
	groups        []numeric.Group
}

var (
	narrowFactors = sync.Pool{New: func() any { return new(factors[float32]) }}
	wideFactors   = sync.Pool{New: func() any { return new(factors[float64]) }}
)

func (s scaler[S]) read(ctx context.Context, in array.Readers, dst []float32, first int64) error {
	f := s.buffers.Get().(*factors[S])
	defer s.buffers.Put(f)
	for len(dst) > 0 {
		count := min(int64(len(dst)), scaleBatch)
		if s.width > scaleBatch { // a batch that spans two rows would read the factors of both in full
			count = min(count, s.width-first%s.width)
		}
		low, high := s.cover(first, first+count-1)
		err := cmp.Or(
			readFactors(ctx, in[scalesAt], &f.scales, low, high),
			readFactors(ctx, in[zerosAt], &f.zeros, low, high),
			readFactors(ctx, in[biasesAt], &f.biases, low, high),
			array.Elements(ctx, in[codesAt], dst[:count], first),
		)
		if err != nil {
			return err
		}
		for end := first + count; first < end; {
			column := first % s.width
			n := min(end-first, s.width-column)
			s.scaleRow(dst[:n], column, f, s.firstTile(first/s.width)-low)
			dst, first = dst[n:], first+n
		}
	}
	return nil
}

// cover returns the tiles, from low up to high, of the elements from first to last.
func (s scaler[S]) cover(first, last int64) (low, high int64) {
	top, bottom := first/s.width, last/s.width
	low = s.firstTile(top)
	if top == bottom && s.tileOf == nil {
		return low + first%s.width/s.columns, low + last%s.width/s.columns + 1
	}
	return low, s.firstTile(bottom) + s.across
}

// readFactors reads the elements from low up to high into buffer. It leaves the buffer empty if the array is.
func readFactors[T tensor.Number](ctx context.Context, from *array.Reader, buffer *[]T, low, high int64) error {
	*buffer = (*buffer)[:0]
	if from.Size == 0 {
		return nil
	}
	*buffer = slices.Grow(*buffer, int(high-low))[:high-low]
	return array.Elements(ctx, from, *buffer, low)
}

// scaleRow scales codes from column on. start is where their row's first tile lies among the factors.
func (s scaler[S]) scaleRow(codes []float32, column int64, f *factors[S], start int64) {
	if s.tileOf == nil {
		start += column / s.columns
		zeros, biases := tail(f.zeros, start), tail(f.biases, start)
		numeric.Scale(codes, s.columns, column%s.columns, f.scales[start:], zeros, biases)
		return
	}
	f.groups = slices.Grow(f.groups[:0], int(s.across))[:s.across]
	for i, scale := range f.scales[start:][:s.across] {
		f.groups[i] = numeric.Group{Scale: float32(scale)}
		if len(f.zeros) > 0 {
			f.groups[i].Zero = f.zeros[start+int64(i)]
		}
	}
	numeric.ScaleGathered(codes, s.tileOf[column:], f.groups)
	if len(f.biases) > 0 {
		for i, tile := range s.tileOf[column:][:len(codes)] {
			codes[i] += f.biases[start+int64(tile)]
		}
	}
}

func tail(values []float32, start int64) []float32 { return values[min(start, int64(len(values))):] }
