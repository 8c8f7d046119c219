package formats

import (
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// CSR is a matrix in compressed sparse rows. Row r has the values from
// RowStarts[r] up to RowStarts[r+1], in the Columns at the same positions.
type CSR[T tensor.Number] struct {
	Values    []T
	Columns   []int64
	RowStarts []int64
}

// COO is a tensor given by coordinates: value i is at Coords[axis][i] on each axis.
// A cell may be listed more than once, and is then the sum.
type COO[T tensor.Number] struct {
	Values []T
	Coords [][]int64
}

// AsCSR returns a [tensor.SparseCSR] matrix whose values are exactly T, with its indices checked.
// Values is as [Slice] returns it. For batched or hybrid tensors, use [Tensor.Parts].
func AsCSR[T tensor.Number](t *Tensor) (CSR[T], error) {
	var m CSR[T]
	var err error
	if m.Values, err = sparseValues[T](t, tensor.SparseCSR); err != nil {
		return CSR[T]{}, err
	}
	if m.Columns, err = t.indices("indices"); err != nil {
		return CSR[T]{}, err
	}
	if m.RowStarts, err = t.indices("indptr"); err != nil {
		return CSR[T]{}, err
	}
	shape := t.record.Shape
	if !m.isValid(shape) {
		return CSR[T]{}, t.fail(fault.Corrupt("its indices do not place %d values in %v", len(m.Values), shape))
	}
	return m, nil
}

func (m *CSR[T]) isValid(shape tensor.Shape) bool {
	if len(shape) != 2 || int64(len(m.RowStarts))-1 != shape[0] || len(m.Columns) != len(m.Values) {
		return false
	}
	rowsCoverValues := m.RowStarts[0] == 0 && m.RowStarts[shape[0]] == int64(len(m.Values))
	return rowsCoverValues && slices.IsSorted(m.RowStarts) && within(m.Columns, shape[1])
}

// AsCOO returns a [tensor.SparseCOO] tensor whose values are exactly T, with its indices checked.
// Values is as [Slice] returns it. For hybrid tensors, use [Tensor.Parts].
func AsCOO[T tensor.Number](t *Tensor) (COO[T], error) {
	stored, err := sparseValues[T](t, tensor.SparseCOO)
	if err != nil {
		return COO[T]{}, err
	}
	name, shape, count := "coords", t.record.Shape, len(stored)
	if _, err := t.Part(name); err != nil {
		name = "indices" // ONNX
	}
	flat, err := t.indices(name)
	if err != nil {
		return COO[T]{}, err
	}
	// ONNX gives either one position in C order for each value, or all coordinates of one value after another.
	linear := name == "indices" && len(flat) == count
	valid := len(flat) == count*len(shape) || linear && within(flat, t.Elements())
	coords := make([][]int64, len(shape))
	for axis := len(shape) - 1; axis >= 0 && valid; axis-- {
		coords[axis] = make([]int64, count)
		for i := range count {
			switch {
			case linear && axis > 0:
				coords[axis][i] = flat[i] % shape[axis]
				flat[i] /= shape[axis]
			case linear:
				coords[axis][i] = flat[i]
			case name == "indices":
				coords[axis][i] = flat[i*len(shape)+axis]
			default:
				coords[axis][i] = flat[axis*count+i]
			}
		}
		valid = within(coords[axis], shape[axis])
	}
	if !valid {
		return COO[T]{}, t.fail(fault.Corrupt("its indices do not place %d values in %v", count, shape))
	}
	return COO[T]{Values: stored, Coords: coords}, nil
}

func sparseValues[T tensor.Number](t *Tensor, layout string) ([]T, error) {
	if t.Layout() != layout {
		return nil, t.fail(fmt.Errorf("%w: its layout is %q, not %s", ErrType, t.Layout(), layout))
	}
	part, err := t.Part("values")
	if err != nil {
		return nil, err
	}
	if len(part.record.Shape) != 1 {
		return nil, t.fail(fmt.Errorf("%w: its values are %v, not a vector", ErrType, part.record.Shape))
	}
	return Slice[T](part)
}

// indices returns a copy of a part of integers, of whatever width.
func (t *Tensor) indices(name string) ([]int64, error) {
	part, err := t.Part(name)
	if err != nil {
		return nil, err
	}
	integers, err := elements[int64](part, array.Cast(values.Of(part.record), tensor.Int64))
	return slices.Clone(integers), err
}

func within(indices []int64, size int64) bool {
	return !slices.ContainsFunc(indices, func(i int64) bool { return i < 0 || i >= size })
}
