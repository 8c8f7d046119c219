package quant

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
)

// blockFP8 is DeepSeek's scheme: float8 weights times a scale for each tile. Despite its name, the scale multiplies.
func blockFP8(c *checkpoint) (weights []weight, err error) {
	var tile []int64
	err = options{
		"weight_block_size": &tile, "expert_dtype": oneOf{`"fp8"`}, "fmt": oneOf{`"e4m3"`}, "scale_fmt": oneOf{`"float"`, `"ue8m0"`},
		"activation_scheme": anything, "modules_to_not_convert": anything, "dequantize": anything,
	}.read(c.settings)
	if err == nil && (len(tile) != 2 || min(tile[0], tile[1]) < 1) {
		err = refuse(c.settings, "weight_block_size")
	}
	if err != nil {
		return nil, err
	}
	for name, scales := range c.ending("_scale_inv") {
		if codes := c.find(name); codes != nil {
			weights = append(weights, weight{name: name, codes: codes, companions: []*tensor.Tensor{scales}, values: func(context.Context) *array.Array {
				return values.Tiles{Codes: c.need(name, tensor.Float8E4M3FN), Rows: tile[0], Columns: tile[1], Scales: values.Of(scales)}.Values()
			}})
		}
	}
	return weights, nil
}
