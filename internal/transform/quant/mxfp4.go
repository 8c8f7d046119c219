package quant

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/parse/fault"
)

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
			codes := array.As(c.need(t.Name, tensor.Uint8), tensor.Float4E2M1FN, tensor.Shape{t.Shape[0], t.Shape[1], t.Shape[2] * perMX.columns})
			return array.Transpose(perMX.tiles(codes, exponents(c.need(name+"_scales", tensor.Uint8, tensor.Float8E8M0FNU))).Values())
		}})
	}
	return weights, nil
}
