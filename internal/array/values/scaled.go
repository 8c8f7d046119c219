package values

import (
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// A grouping says which elements share a scale. The tensor is seen as matrices of that height and width,
// and each is cut into groups whose width is columns. A width or columns of 0 stands for all.
type grouping struct{ height, width, columns int64 }

var oneGroup = consecutive(0)

func consecutive(size int64) grouping { return grouping{height: 1, columns: size} }

// An axisSplit has the number of elements before, along and after one axis.
type axisSplit struct{ outer, along, inner int64 }

// splitAt needs a shape whose elements can be counted. An empty one splits into zeros.
func splitAt(shape tensor.Shape, axis int64) axisSplit {
	if slices.Contains(shape, 0) {
		return axisSplit{}
	}
	outer, _ := shape[:axis].Elements()
	inner, _ := shape[axis+1:].Elements()
	return axisSplit{outer, shape[axis], inner}
}

func (s axisSplit) elements() int64 { return s.outer * s.along * s.inner }

// byChannel has a group for each index of the axis.
func (s axisSplit) byChannel() grouping {
	return grouping{height: s.outer, width: s.along * s.inner, columns: s.inner}
}

// byLane has a group for each line of elements along the axis.
func (s axisSplit) byLane() grouping {
	if s.inner == 1 {
		return consecutive(s.along)
	}
	return grouping{height: s.along, width: s.inner, columns: 1}
}

// counted returns a part that must have count elements, whatever shape it was given.
func counted(part *tensor.Part, count int64) *array.Array {
	a := array.Of(part)
	if size, ok := part.DType.Size(tensor.Shape{count}); !ok || size != part.Size || a.Elements() != count {
		return a.WithErr(fault.Malformed("the part %q must hold %d values of type %.80q, but has %d bytes",
			part.Name, count, part.DType, part.Size))
	}
	return a
}

// IsFloat reports whether a type is of real floats, of any width.
func IsFloat(dtype tensor.DType) bool { return numeric.IsFloat(dtype) }

func checkScales(scales *tensor.Part) error {
	if !IsFloat(scales.DType) {
		return fault.Malformed("scales must be floats, not %.80q", scales.DType)
	}
	return nil
}

// constant is the same scale or zero point for each of count groups.
func constant(value float32, count int64) *array.Array {
	return array.Constant(value, tensor.Shape{count})
}

// scaled returns (code - zero) * scale. The difference is a float32. The product is computed in the
// given precision, and rounded once. zeros may be nil.
func scaled(shape tensor.Shape, g grouping, codes, zeros, scales *array.Array, precision tensor.DType) *array.Array {
	matrices := tensor.Shape{0, 0}
	if elements := product(shape); elements > 0 {
		width := cmp.Or(g.width, elements)
		matrices = tensor.Shape{elements / width / max(g.height, 1), g.height, width}
	}
	tiles := Tiles{
		Codes: array.As(codes, codes.DType, matrices), Columns: g.columns,
		Scales: scales, Zeros: zeros, wideScales: precision == tensor.Float64,
	}
	return array.As(tiles.Values(), tensor.Float32, shape)
}
