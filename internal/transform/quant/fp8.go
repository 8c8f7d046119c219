package quant

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/config"
)

// fp8Settings are the options of the schemes fp8 and mxfp8.
type fp8Settings struct {
	block        tile
	hasExponents bool // scales that are saved as bytes are powers of two
	hasMXFP4     bool // experts that are saved as int8 are pairs of 4-bit floats, as in DeepSeek-V4
	// requantised has the modules that ModelOpt has quantised again, which keep the original's quant_method.
	requantised algorithmsByModule
}

// blockFP8 reads float8 weights with a scale for each tile, or one for the whole weight.
// The codes are multiplied by the scales, even by those named weight_scale_inv. It also reads mxfp8.
func blockFP8(c *checkpoint) (weights []weight, err error) {
	settings, err := readFP8Settings(c)
	if err != nil {
		return nil, err
	}
	c.dropActivationScales()
	for t := range c.tensors {
		if len(t.Shape) < 2 {
			continue
		}
		isMXFP4 := settings.hasMXFP4 && t.DType == tensor.Int8 && strings.Contains(t.Name, "experts.")
		if t.DType == tensor.Float8E4M3FN && !isCompanion(t.Name) || isMXFP4 {
			weights = append(weights, settings.weight(c, t))
			continue
		}
		module, isWeight := strings.CutSuffix(t.Name, ".weight")
		if a, found := settings.requantised.find(module); found && isWeight && t.DType == tensor.Uint8 {
			w, err := a.weight(c, t)
			if err != nil {
				return nil, err
			}
			weights = append(weights, w)
		}
	}
	return weights, nil
}

func (s fp8Settings) weight(c *checkpoint, t *tensor.Tensor) weight {
	scalesName, isMXFP4 := c.fp8Scales(t.Name), t.DType == tensor.Int8
	w := weight{name: t.Name, codes: t, companions: []*tensor.Tensor{c.find(scalesName)}, isPacked: isMXFP4}
	w.values = func(context.Context) *array.Array {
		codes, scales, block := c.need(t.Name), c.need(scalesName), s.block
		switch {
		case isMXFP4:
			codes = e2m1Pairs(codes)
			block = perMX
		case strings.HasSuffix(scalesName, ".weight_scale") && scales.Elements() == 1: // an embedding beside blocks
			block = perTensor
		case isTable(t.Name) && slices.Equal(scales.Shape, perMX.grid(codes.Shape)) && block.rows > 1:
			block = perMX // DeepSeek-V4.1 looks its table up by rows, so they share no scales
		}
		if s.hasExponents {
			scales = exponents(scales)
		}
		return block.tiles(codes, scales).Values()
	}
	return w
}

func isTable(weight string) bool {
	return strings.Contains(lastName(strings.TrimSuffix(weight, ".weight")), "embed")
}

// tableShard matches the end of a module that is one shard of a large table.
var tableShard = lazy.Regexp(`\.shard_\d+$`)

// fp8Scales returns the name of a weight's scales: DeepSeek-V3's, unless they exist under the name of vLLM, Mistral
// or DeepSeek-V4. The shards of a table may share the one scale of the table.
func (c *checkpoint) fp8Scales(codes string) string {
	if module, isWeight := strings.CutSuffix(codes, ".weight"); isWeight {
		for _, ending := range []string{".weight_scale_inv", ".weight_scale", ".qscale_weight", ".scale"} {
			if c.find(module+ending) != nil {
				return module + ending
			}
		}
		shared := tableShard().ReplaceAllString(module, "") + ".weight_scale"
		if c.find(shared) != nil && c.need(shared).Elements() == 1 {
			return shared
		}
	}
	return codes + "_scale_inv"
}

func readFP8Settings(c *checkpoint) (s fp8Settings, err error) {
	// These are keys of GPTQModel's FP8, whose scales have the same names but divide.
	for _, key := range []string{"weight_scale_semantics", "weight_scale_method"} {
		if c.settings.Has(key) {
			return s, refuse(c.settings, key)
		}
	}
	var sides []int64
	var isPerTensor bool
	known := options{
		"weight_block_size": &sides, "weight_per_tensor": &isPerTensor, "expert_dtype": oneOf{`"fp8"`, `"fp4"`},
		"fmt": oneOf{`"e4m3"`, `"float8_e4m3fn"`}, "scale_fmt": oneOf{`"float"`, `"float32"`, `"ue8m0"`},
		"activation_scheme": anything, "act_per_tensor": anything, "kv_cache_scheme": anything, "dequantize": anything,
		"modules_to_not_convert": anything, "modules_to_convert": anything, "ignored_layers": anything,
		"packed_modules_mapping": anything,
	}
	if c.settings.Has("quant_algo") || c.settings.Has("moe_quant_algo") {
		s.requantised, err = readRequantised(c.settings, known)
	} else {
		err = known.read(c.settings)
	}
	isMX := c.method == "mxfp8"
	switch {
	case err != nil:
		return s, err
	case isMX && (sides == nil || slices.Equal(sides, []int64{perMX.rows, perMX.columns})):
		s.block = perMX
	case sides == nil:
		s.block = perTensor
	case isMX || len(sides) != 2 || min(sides[0], sides[1]) < 1 || isPerTensor:
		return s, refuse(c.settings, "weight_block_size")
	default:
		s.block = tile{rows: sides[0], columns: sides[1]}
	}
	s.hasExponents = isMX || c.settings.String("scale_fmt") == "ue8m0"
	// DeepSeek-V4 has this key at the top of its config.
	s.hasMXFP4 = cmp.Or(c.settings.String("expert_dtype"), c.config.String("expert_dtype")) == "fp4"
	return s, nil
}

// readRequantised reads settings that have ModelOpt's keys beside the scheme's own.
// If they list no modules, moe_quant_algo applies to all whose codes are not float8.
func readRequantised(settings *config.Object, own options) (algorithmsByModule, error) {
	byModule, err := readAlgorithms(settings, own)
	if err == nil && len(byModule) == 0 && settings.Has("moe_quant_algo") {
		byModule[""] = algorithms[settings.String("moe_quant_algo")]
	}
	return byModule, err
}
