package quant

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// awq reads the gemm layout: codes and zero points are both packed along the rows of [in, out], eight to a word.
func awq(c *checkpoint) ([]weight, error) {
	for module, scales := range c.ending(".scales") {
		if len(scales.Shape) == 1 && c.find(module+".qweight") == nil {
			return nil, fault.Unsupported("%.200q rescales an activation, which the dense model has no place for",
				scales.Name)
		}
	}
	return qweights(c, packing.awqValues)
}

func (p packing) awqValues(c *checkpoint, module string) *array.Array {
	words := c.matrix(module+".qweight", tensor.Int32)
	if words.Err != nil {
		return words
	}
	if c.find(module+".g_idx") != nil {
		return words.WithErr(fault.Unsupported("it has a g_idx, as GPTQ has and AWQ has not"))
	}
	out := words.Shape[1] * 8
	groups := groupsIn(words.Shape[0], p.groupSize)
	group := tile{rows: 1, columns: max(p.groupSize, 0)}
	// A word's nibbles, from the lowest, are the outputs 0, 2, 4, 6, 1, 3, 5, 7.
	order := [8]uint32{0, 4, 1, 5, 2, 6, 3, 7}
	zeros := c.shaped(module+".qzeros", tensor.Shape{groups, out / 8}, tensor.Int32)
	return values.Tiles{
		Codes: group.wholeGroups(array.Transpose(words)), Rows: group.rows, Columns: group.columns,
		Nibbles: values.Nibbles{InWords: tensor.Uint4, Order: order},
		Zeros:   values.UnpackDown(array.Transpose(zeros), order),
		Scales:  array.Transpose(c.shaped(module+".scales", tensor.Shape{groups, out}, scaleTypes...)),
	}.Values()
}
