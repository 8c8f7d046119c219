package quant

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
)

var everyE2M1 = array.As(array.Constant(uint64(0xfedcba9876543210), tensor.Shape{1}), tensor.Float4E2M1FN, tensor.Shape{16})

// gptOSS has stacked experts in blocks of 32 4-bit floats, each times a power of two. transformers keeps the dense ones transposed.
func gptOSS(c *checkpoint) (weights []weight, err error) {
	if err := (options{"modules_to_not_convert": anything, "dequantize": anything}).read(c.settings); err != nil {
		return nil, err
	}
	for stem, t := range c.ending("_proj_blocks") {
		name := stem + "_proj"
		weights = append(weights, weight{name: name, codes: t, companions: []*tensor.Tensor{c.find(name + "_scales")}, isPacked: true, values: func(context.Context) *array.Array {
			if len(t.Shape) != 4 || t.Shape[3] != perMX.columns/2 {
				return array.Failed(fault.Malformed("its shape %v is not that of experts in blocks of 16 bytes", t.Shape))
			}
			words := array.As(c.need(t.Name, tensor.Uint8), tensor.Uint32, tensor.Shape{t.Shape[0], t.Shape[1], t.Shape[2] * 4})
			scales := tile{1, 4}.fit(words, exponents(c.need(name+"_scales", tensor.Uint8, tensor.Float8E8M0FNU)), "scales")
			// The codes are transposed while they are still packed, as they then take an eighth of the bytes.
			codes := values.UnpackDown(array.Transpose(words), [8]uint32{0, 1, 2, 3, 4, 5, 6, 7})
			return tile{perMX.columns, 1}.tiles(values.Lookup(codes, everyE2M1, 16), array.Transpose(scales)).Values()
		}})
	}
	return weights, nil
}
