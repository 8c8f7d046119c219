package array

import (
	"slices"

	"tensorfs/formats/tensor"
)

// onDemand is a computation whose array is made anew for each use.
// A chain of arrays takes several kilobytes, which a model of a million tensors cannot keep for each.
type onDemand struct {
	describe func() *Array
	dtype    tensor.DType
	extents  []*tensor.Part // kept, since much that only lists a model asks for them
}

// RoundedPart returns the part that holds [Round] of values, and keeps describe in place of the arrays.
// describe must give the same array as values at every call, from any goroutine, without reading a file.
func RoundedPart(values *Array, dtype tensor.DType, describe func() *Array) tensor.Part {
	rounded := Round(values, dtype)
	part := rounded.Part()
	if !rounded.inPieces { // pieces have an index, which takes long to make
		part.Computed = &onDemand{describe: describe, dtype: dtype, extents: slices.Collect(values.Extents)}
	}
	return part
}

func (d *onDemand) array() *Array { return Round(d.describe(), d.dtype) }

// Extents implements [tensor.Computation].
func (d *onDemand) Extents(yield func(*tensor.Part) bool) { slices.Values(d.extents)(yield) }
