package show

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/cli/exit"
)

// A columnRange is the columns that were picked from each line along a tensor's last axis.
type columnRange struct {
	from, to, width int64
	isPicked        bool
}

// pick returns the columnRange, and where the rows lie in a tensor that has only those columns.
func (r *Request) pick() (columnRange, span, error) {
	shape := r.Tensor.Shape
	last := len(shape) - 1
	rows, err := r.Rows.rowsOf(shape)
	switch {
	case err != nil || r.Columns.bounds == nil:
		return columnRange{}, rows, err
	case last < 0:
		return columnRange{}, rows, exit.Usage.Errorf("a scalar has no columns")
	case last == 0 && r.Rows.bounds != nil:
		return columnRange{}, rows, exit.Usage.Errorf("a vector has one axis; give --rows or --columns, not both")
	}
	from, to, isInside := r.Columns.within(shape[last])
	if !isInside {
		return columnRange{}, rows, exit.Usage.Errorf("--columns %s is out of range for the shape %v",
			r.Columns.text, shape)
	}
	width := max(shape[last], 1)
	rows.first = rows.first / width * (to - from)
	rows.end = rows.end / width * (to - from)
	rows.shape = slices.Clone(rows.shape)
	rows.shape[len(rows.shape)-1] = to - from
	if r.Columns.isSingle() {
		rows.shape = rows.shape[:len(rows.shape)-1]
	}
	return columnRange{from: from, to: to, width: width, isPicked: true}, rows, nil
}

// of returns the columnRange's bytes in a, which is made of such blocks. The columnRange must fill whole ones.
func (s columnRange) of(a *array.Array, block tensor.Block) *array.Array {
	if !s.isPicked {
		return a
	}
	inBytes := func(elements int64) int64 { return elements / block.Elements * block.Bytes }
	skip, kept, line := inBytes(s.from), inBytes(s.to-s.from), inBytes(s.width)
	return array.Compute(fmt.Sprint("columns ", skip, kept, line), tensor.Shape{a.Size / line * kept}, 1,
		func(ctx context.Context, in array.Readers, dst []uint8, first int64) error {
			for len(dst) > 0 {
				n := min(int64(len(dst)), kept-first%kept)
				if err := in[0].Read(ctx, dst[:n], first/kept*line+skip+first%kept); err != nil {
					return err
				}
				dst = dst[n:]
				first += n
			}
			return nil
		}, a)
}

func (s columnRange) fills(block tensor.Block) bool {
	return s.from%block.Elements == 0 && s.to%block.Elements == 0 && s.width%block.Elements == 0
}
