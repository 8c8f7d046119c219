package array

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// PermuteRows returns a with its first axis in another order: row i is a's row from(i). op must name that order.
// Rows must fill whole blocks, which then stay as they are.
func PermuteRows(op string, a *Array, from func(row int64) int64) *Array {
	rowBytes, err := a.rowBytes()
	if err != nil || a.Size == 0 {
		return a.WithErr(err)
	}
	moved := derive(op, a.DType, a.Shape, a)
	moved.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.Open(ctx, a)
		return &reordered{Readers: Readers{in}, rowBytes: rowBytes, from: from}, err
	}
	return moved
}

func (a *Array) rowBytes() (int64, error) {
	if block, known := a.DType.Block(); known && len(a.Shape) > 0 {
		elements, _ := a.Shape[1:].Elements()
		_, countable := a.DType.Size(a.Shape)
		if size, fits := a.DType.Size(a.Shape[1:]); countable && fits && elements%block.Elements == 0 {
			return size, a.Err
		}
	}
	return 0, fault.Unsupported("%s %v has no rows that fill whole blocks", a.DType, a.Shape)
}

// reordered is an open [PermuteRows].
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

// RowRange returns the rows of a from start up to end. Stored rows are still served from the mapping.
func RowRange(a *Array, start, end int64) *Array {
	rowBytes, err := a.rowBytes()
	if err != nil {
		return a.WithErr(err)
	}
	if start < 0 || start > end || end > a.Shape[0] {
		return a.WithErr(fault.Malformed("the shape %v has no rows from %d to %d", a.Shape, start, end))
	}
	shape := slices.Concat(tensor.Shape{end - start}, a.Shape[1:])
	return As(Range(a, start*rowBytes, end*rowBytes), a.DType, shape)
}
