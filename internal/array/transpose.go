package array

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/parse/fault"
)

const (
	// A band is about bandBytes, or more where it would take reads shorter than shortestRun to gather it.
	bandBytes, shortestRun = 2 << 20, 2 << 10
	largestBand            = 16 << 20
	// keptBands, in bytes, lets several readers each have a band or two.
	keptBands = 64 << 20
)

// Transpose returns a with its last two axes swapped. Its elements must fill whole bytes.
//
// A row of the result lies all over the input. So a read gathers a band of neighbouring rows,
// and the store keeps the latest bands in memory for the reads that follow.
func Transpose(a *Array) *Array {
	block, _ := a.DType.Block()
	rank := len(a.Shape)
	if a.Err != nil || rank < 2 || block.Elements != 1 {
		return a.Unless(fault.Unsupported("%s %v cannot be transposed", a.DType, a.Shape))
	}
	height, width := a.Shape[rank-1], a.Shape[rank-2]
	shape := slices.Concat(a.Shape[:rank-2], tensor.Shape{height, width})
	if a.Size == 0 || height == 1 || width == 1 {
		return As(a, a.DType, shape)
	}
	rowBytes := width * block.Bytes
	rows := min(max(bandBytes/rowBytes, shortestRun/block.Bytes), largestBand/rowBytes, height)
	t := derive(fmt.Sprint("transpose", a.Shape), a.DType, shape, a)
	if rows == 0 {
		return t.Unless(fault.Unsupported("%s %v has columns of over %d bytes, too long to transpose", a.DType, a.Shape, largestBand))
	}
	t.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.Open(ctx, a)
		if err != nil {
			return nil, err
		}
		return &transposed{Readers{in}, a.files(), s, t.Key(), block.Bytes, height, width, rows}, nil
	}
	return t
}

type transposed struct {
	Readers // keeps what the input has decoded
	origins
	store                        *Store
	key                          string
	element, height, width, rows int64 // bytes of one, the sides of a resulting matrix, and the rows of a band
}

func (t *transposed) read(ctx context.Context, p []byte, offset int64) error {
	rowBytes := t.width * t.element
	for len(p) > 0 {
		row := offset / rowBytes
		first := row - row%t.height%t.rows
		band, leave, err := t.store.bands.get(ctx, bandID{t.key, first}, min(t.rows, t.height-first%t.height)*rowBytes, func(dst []byte) error {
			return t.gather(dst, first)
		})
		if err != nil {
			return err
		}
		n := copy(p, band[offset-first*rowBytes:])
		leave()
		p, offset = p[n:], offset+int64(n)
	}
	return t.check()
}

// gather opens the input anew, since the reader that asked may be gone before it is done.
func (t *transposed) gather(dst []byte, first int64) error {
	ctx := context.Background()
	in, err := t.store.Open(ctx, t.Readers[0].Array)
	if err != nil {
		return err
	}
	defer in.Close()
	corner := (first/t.height*t.height*t.width + first%t.height) * t.element
	shape := tensor.Shape{int64(len(dst)) / t.element / t.width, t.width}
	return codec.Gather(t.element, corner, shape, []int64{t.element, t.height * t.element}).Decode(codec.Buffer(dst), in.Section(ctx))
}
