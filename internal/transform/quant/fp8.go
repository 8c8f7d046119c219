package quant

import (
	"cmp"
	"context"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model/config"
)

// blockFP8 is float8 weights times a scale for each tile, or for the whole. Even the one named weight_scale_inv multiplies.
func blockFP8(c *checkpoint) (weights []weight, err error) {
	block, err := fp8Block(c.settings)
	if err != nil {
		return nil, err
	}
	hasFP4 := cmp.Or(c.settings.String("expert_dtype"), c.config.String("expert_dtype")) == "fp4" // DeepSeek-V4 has it at the top
	hasExponents := c.settings.String("scale_fmt") == "ue8m0"
	c.dropActivationScales()
	for t := range c.tensors {
		isFP4 := hasFP4 && t.DType == tensor.Int8 && strings.Contains(t.Name, "experts.")
		if len(t.Shape) < 2 || t.DType != tensor.Float8E4M3FN && !isFP4 {
			continue
		}
		name := c.fp8Scales(t.Name)
		weights = append(weights, weight{name: t.Name, codes: t, companions: []*tensor.Tensor{c.find(name)}, isPacked: isFP4, values: func(context.Context) *array.Array {
			codes, scales, shared := c.need(t.Name), c.need(name), block
			switch {
			case isFP4:
				codes, shared = e2m1Pairs(codes), perMX
			case strings.HasSuffix(name, ".weight_scale") && scales.Elements() == 1: // as embeddings have beside blocks
				shared = perTensor
			}
			if hasExponents {
				scales = exponents(scales)
			}
			return shared.tiles(codes, scales).Values()
		}})
	}
	return weights, nil
}

// fp8Scales names a weight's scales as DeepSeek-V3 does, unless they are there as vLLM, Mistral or DeepSeek-V4 name them.
func (c *checkpoint) fp8Scales(codes string) string {
	if module, found := strings.CutSuffix(codes, ".weight"); found {
		for _, ending := range []string{".weight_scale_inv", ".weight_scale", ".qscale_weight", ".scale"} {
			if c.find(module+ending) != nil {
				return module + ending
			}
		}
	}
	return codes + "_scale_inv"
}

func fp8Block(settings *config.Object) (block tile, err error) {
	for _, key := range []string{"weight_scale_semantics", "weight_scale_method"} { // GPTQModel's, whose scales of the same name divide
		if settings.Has(key) {
			return block, refuse(settings, key)
		}
	}
	var sides []int64
	var isPerTensor bool
	err = options{
		"weight_block_size": &sides, "weight_per_tensor": &isPerTensor, "expert_dtype": oneOf{`"fp8"`, `"fp4"`},
		"fmt": oneOf{`"e4m3"`}, "scale_fmt": oneOf{`"float"`, `"float32"`, `"ue8m0"`},
		"activation_scheme": anything, "act_per_tensor": anything, "kv_cache_scheme": anything, "dequantize": anything,
		"modules_to_not_convert": anything, "modules_to_convert": anything, "ignored_layers": anything, "packed_modules_mapping": anything,
	}.read(settings)
	switch {
	case err != nil || sides == nil:
		return perTensor, err
	case len(sides) != 2 || min(sides[0], sides[1]) < 1 || isPerTensor:
		return block, refuse(settings, "weight_block_size")
	}
	return tile{sides[0], sides[1]}, nil
}
