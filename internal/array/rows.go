package array

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

// Rows returns a with its first axis in another order: row i is a's row from(i). op must name that order.
// Rows must fill whole blocks, which then stay as they are.
func Rows(op string, a *Array, from func(row int64) int64) *Array {
	moved := derive(op, a.DType, a.Shape, a)
	if moved.Err != nil || a.Size == 0 || len(a.Shape) == 0 {
		return a
	}
	if block, _ := a.DType.Block(); a.Elements()/a.Shape[0]%block.Elements != 0 {
		return moved.Unless(fault.Unsupported("the rows of %s %v do not fill whole blocks", a.DType, a.Shape))
	}
	moved.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.Open(ctx, a)
		return &reordered{Readers{in}, a.Size / a.Shape[0], from}, err
	}
	return moved
}

type reordered struct {
	Readers
	rowBytes int64
	from     func(row int64) int64
}

func (r *reordered) read(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		row, skip := offset/r.rowBytes, offset%r.rowBytes
		n := min(int64(len(p)), r.rowBytes-skip)
		if err := r.Readers[0].Read(ctx, p[:n], r.from(row)*r.rowBytes+skip); err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// Slice returns the rows of a from start up to end. Stored ones stay a slice of the mapping.
func Slice(a *Array, start, end int64) *Array {
	if a.Err != nil {
		return a
	}
	if len(a.Shape) == 0 || start < 0 || start > end || end > a.Shape[0] {
		return a.Unless(fault.Malformed("the shape %v has no rows from %d to %d", a.Shape, start, end))
	}
	row := a.Shape[1:]
	rowBytes, _ := a.DType.Size(row)
	return As(Range(a, start*rowBytes, end*rowBytes), a.DType, slices.Concat(tensor.Shape{end - start}, row))
}
