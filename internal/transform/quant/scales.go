package quant

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// A tile is the rows and columns of codes that share a scale. 0 stands for the whole side.
type tile struct{ rows, columns int64 }

var (
	perTensor = tile{}
	perRow    = tile{rows: 1}
	perMX     = tile{rows: 1, columns: 32}
)

// grid returns the shape of the scales for codes of that shape, whose last two axes are a matrix.
func (t tile) grid(codes tensor.Shape) tensor.Shape {
	grid := slices.Clone(codes)
	for i, side := range []int64{t.rows, t.columns} {
		if axis := len(codes) - 2 + i; axis >= 0 && codes[axis] > 0 {
			grid[axis] = (codes[axis]-1)/cmp.Or(side, codes[axis]) + 1
		}
	}
	return grid
}

// fit refuses scales or zero points that do not have the shape of the grid. The same number of elements in another
// shape means that the config is not the checkpoint's. Axes of length 1 do not count, since writers differ in them.
func (t tile) fit(codes, companion *array.Array, what string) *array.Array {
	squeezed := func(shape tensor.Shape) tensor.Shape {
		return slices.DeleteFunc(slices.Clone(shape), func(side int64) bool { return side == 1 })
	}
	grid, shape := t.grid(codes.Shape), companion.Shape
	switch {
	case slices.Equal(shape, grid) || len(shape) != len(grid) && slices.Equal(squeezed(shape), squeezed(grid)):
		return companion
	case t == perTensor && companion.Elements() == 1 && codes.Err == nil: // stacked matrices may share one
		second := func(_, shared float32) float32 { return shared }
		return values.Combine("second", array.Constant(float32(0), grid), companion, second)
	}
	return companion.WithErr(fault.Malformed("its %s have the shape %v, but the config makes that %v for %v codes",
		what, shape, grid, codes.Shape))
}

// tiles returns codes with a scale for each tile.
func (t tile) tiles(codes, scales *array.Array) values.Tiles {
	if !values.IsFloat(scales.DType) {
		scales = scales.WithErr(fault.Unsupported("its scales are %s, where floats are expected", scales.DType))
	}
	return values.Tiles{Codes: codes, Rows: t.rows, Columns: t.columns, Scales: t.fit(codes, scales, "scales")}
}

// wholeGroups refuses a short last group. It is for schemes whose writers never make one,
// so that it shows a config with the wrong group size.
func (t tile) wholeGroups(codes *array.Array) *array.Array {
	if len(codes.Shape) == 0 || t.columns == 0 {
		return codes
	}
	if columns := codes.Shape[len(codes.Shape)-1]; columns > t.columns && columns%t.columns != 0 {
		return codes.WithErr(fault.Malformed("a group_size of %d does not divide its %d columns", t.columns, columns))
	}
	return codes
}

// e2m1Pairs returns the two 4-bit floats in each byte, the low one first.
func e2m1Pairs(packed *array.Array) *array.Array {
	shape := slices.Clone(packed.Shape)
	if len(shape) > 0 {
		shape[len(shape)-1] *= 2
	}
	return array.As(packed, tensor.Float4E2M1FN, shape)
}

// exponents reads uint8 scales as E8M0, which are powers of two. It leaves other types as they are.
func exponents(scales *array.Array) *array.Array {
	if scales.DType != tensor.Uint8 {
		return scales
	}
	return array.As(scales, tensor.Float8E8M0FNU, scales.Shape)
}

// dropActivationScales leaves out what quantises activations and the KV cache at run time.
func (c *checkpoint) dropActivationScales() {
	c.drop(".qscale_act", ".input_global_scale", ".input_zero_point", ".output_zero_point",
		".q_zero_point", ".k_zero_point", ".v_zero_point",
		"_proj_activation_scale", "_proj_input_scale")
	const kinds = "input activation act output prob_output prob q k v kv q_global k_global v_global"
	for kind := range strings.FieldsSeq(kinds) {
		for _, t := range c.ending("." + kind + "_scale") {
			if len(t.Shape) == 0 || t.Shape[len(t.Shape)-1] == 1 { // a vector of such a name is learned
				c.dropped[t] = true
			}
		}
	}
}
