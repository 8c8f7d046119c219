package stats

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
)

// A summary fills the row of one tensor.
type summary struct {
	*scan.Scanner
	row  *Row
	size int64 // what the tensor counts as in the progress

	shape  tensor.Shape // with a last axis of 2 for complex values
	values *array.Array
	cells  *array.Array // for a sparse tensor, the position in shape of each of the values
}

func summarise(s *scan.Scanner, t *tensor.Tensor, row *Row) error {
	if err := values.Check(t); err != nil {
		return err
	}
	compact, cells := values.Compact(t)
	u := summary{
		Scanner: s,
		row:     row,
		size:    t.Size(),
		shape:   values.Pairs(values.Of(t)).Shape,
		values:  values.Pairs(compact[0]),
		cells:   cells,
	}
	switch err := values.CheckScan(u.values); {
	case err != nil:
		return err
	case u.hasFewPatterns():
		return u.byPatterns()
	case u.values.DType == tensor.Uint64:
		return twoPasses[uint64](u)
	case u.isInteger():
		return twoPasses[int64](u)
	}
	return twoPasses[float64](u)
}

func (u summary) isInteger() bool { return numeric.Int64(u.values.DType) != nil }

// twoPasses reads a tensor twice, since the histogram's bins depend on its range.
func twoPasses[T number](u summary) error {
	in, err := u.Open(array.Cast(u.values, tensor.DTypeOf[T]()))
	if err != nil {
		return err
	}
	defer in.Close()
	stripes, err := scan.Stripes(u.Scanner, in, u.size/2, func(chunks scan.Chunks[T]) (e bounds[T]) {
		for first, chunk := range chunks {
			e.merge(survey(chunk[0], nil, first))
		}
		return e
	})
	if err != nil {
		return err
	}
	elements, _ := u.shape.Elements()
	// The zeros that a sparse tensor does not store count as one value with that weight.
	zero := []T{0}
	leftOut := []int64{elements - u.values.Elements()}
	whole := survey(zero, leftOut, 0)
	for _, e := range stripes {
		whole.merge(e)
	}
	f := whole.frame()
	spreads, err := scan.Stripes(u.Scanner, in, u.size-u.size/2, func(chunks scan.Chunks[T]) (sum spread) {
		for _, chunk := range chunks {
			sum.merge(f.measure(chunk[0], nil))
		}
		return sum
	})
	var total spread
	total.merge(f.measure(zero, leftOut)) // first, as a mean that moves towards zero loses its digits
	for _, next := range spreads {
		total.merge(next)
	}
	whole.fill(u.row, total)
	if err != nil || whole.nan+whole.inf == 0 {
		return err
	}
	return u.locate(whole.firstNonFinite)
}

// locate records the coordinates of the first NaN or Inf, given its position among the values.
func (u summary) locate(position int64) error {
	at := []int64{position}
	if u.cells != nil {
		in, err := u.Open(u.cells)
		if err != nil {
			return err
		}
		defer in.Close()
		if err := array.Elements(u.Context(), in[0], at, position); err != nil {
			return err
		}
	}
	u.row.FirstNonFinite = coordinates(u.shape, at[0])
	return nil
}
