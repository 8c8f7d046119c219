package quant

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

// gptOSS reads stacked experts in blocks of 32 4-bit floats, each block times a power of two.
func gptOSS(c *checkpoint) (weights []weight, err error) {
	if err := (options{"modules_to_not_convert": anything, "dequantize": anything}).read(c.settings); err != nil {
		return nil, err
	}
	for stem, blocks := range c.ending("_proj_blocks") {
		name := stem + "_proj"
		weights = append(weights, weight{
			name: name, codes: blocks, companions: c.findEach(name, "_scales"), isPacked: true,
			values: func(context.Context) *array.Array { return c.gptOSSValues(blocks, name+"_scales") },
		})
	}
	return weights, nil
}

// gptOSSValues returns the experts as [experts, in, out], the transpose of their blocks, as transformers keeps them.
func (c *checkpoint) gptOSSValues(blocks *tensor.Tensor, scalesName string) *array.Array {
	const wordsPerBlock = 4
	shape := blocks.Shape
	if len(shape) != 4 || shape[3] != 4*wordsPerBlock {
		return array.Failed(fault.Malformed("its shape %v is not that of experts in blocks of 16 bytes", shape))
	}
	wordShape := tensor.Shape{shape[0], shape[1], shape[2] * wordsPerBlock}
	words := array.As(c.need(blocks.Name, tensor.Uint8), tensor.Uint32, wordShape)
	scales := exponents(c.need(scalesName, tensor.Uint8, tensor.Float8E8M0FNU))
	scales = tile{rows: 1, columns: wordsPerBlock}.fit(words, scales, "scales")
	// The codes are transposed while they are still packed, as they then take an eighth of the bytes.
	return values.Tiles{
		Codes: array.Transpose(words), Rows: perMX.columns, Columns: 1,
		Nibbles: values.Nibbles{InWords: tensor.Float4E2M1FN, Order: [8]uint32{0, 1, 2, 3, 4, 5, 6, 7}},
		Scales:  array.Transpose(scales),
	}.Values()
}
