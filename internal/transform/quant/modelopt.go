package quant

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// An algorithm is what ModelOpt's quant_algo stands for.
type algorithm struct {
	tile
	isFP4 bool
}

var algorithms = map[string]algorithm{
	"FP8":                       {tile: perTensor},
	"FP8_PER_CHANNEL_PER_TOKEN": {tile: perRow},
	"FP8_PB_WO":                 {tile: tile{128, 128}},
	"MXFP8":                     {tile: perMX},
	"NVFP4":                     {tile: tile{1, 16}, isFP4: true},
	"W4A16_NVFP4":               {tile: tile{1, 16}, isFP4: true},
}

// modelOpt is NVIDIA's: 8-bit or 4-bit floats times weight_scale, which for the latter is first multiplied by weight_scale_2.
func modelOpt(c *checkpoint) (weights []weight, err error) {
	settings := c.settings
	if inner := settings.Object("quantization"); inner != nil { // as in hf_quant_config.json
		if err := (options{"producer": anything, "quantization": anything}).read(settings); err != nil {
			return nil, err
		}
		settings = inner
	}
	byModule, err := readAlgorithms(settings)
	if err != nil {
		return nil, err
	}
	c.dropActivationScales()
	c.drop(".k_proj.k_bias", ".v_proj.v_bias") // the offsets of a quantised KV cache
	for t := range c.tensors {
		module, isWeight := strings.CutSuffix(t.Name, ".weight")
		if !mayBeCodes(*t) || len(t.Shape) < 2 || !isWeight && !strings.HasSuffix(t.Name, "_proj") {
			continue
		}
		scales := t.Name + "_scale"
		if !isWeight { // stacked experts
			scales = t.Name + "_weight_scale"
		}
		a, found := byModule[module]
		for !found && module != "" {
			module = module[:max(strings.LastIndexByte(module, '.'), 0)]
			a, found = byModule[module]
		}
		if !found {
			return nil, fault.Unsupported("%.200q holds codes, but neither quant_algo nor quantized_layers says of what kind", t.Name)
		} else if !isWeight && a.tile != perTensor { // they are saved transposed, which a square one does not show
			return nil, fault.Unsupported("%.200q holds stacked experts, which are supported only with the quant_algo FP8", t.Name)
		}
		if a.isFP4 && c.mayHaveTiledScales() {
			return nil, errTiledScales
		}
		w := weight{name: t.Name, codes: t, companions: []*tensor.Tensor{c.find(scales)}, isPacked: a.isFP4,
			values: func(context.Context) *array.Array { return a.values(c, t.Name, scales) }}
		if a.isFP4 {
			w.companions = append(w.companions, c.find(scales+"_2"))
		}
		weights = append(weights, w)
	}
	return weights, nil
}

var errTiledScales = fault.Unsupported("its NVFP4 scales may be swizzled into cuBLAS's tiled order, " +
	"as in exports for ComfyUI, and nothing in the file says whether they are")

// mayHaveTiledScales reports whether the header has the keys that ModelOpt adds in the step that can swizzle scales.
func (c *checkpoint) mayHaveTiledScales() bool {
	return slices.ContainsFunc(declaringHeaderKeys, func(key string) bool { return c.Header().Metadata[key] != nil })
}

func (a algorithm) values(c *checkpoint, codes, scales string) *array.Array {
	switch {
	case a.isFP4:
		scales := perTensor.tiles(c.need(scales, tensor.Float8E4M3FN), c.need(scales+"_2")).Values()
		return a.tiles(a.wholeGroups(e2m1Pairs(c.need(codes, tensor.Uint8))), scales).Values()
	case a.tile == perMX:
		return a.tiles(c.need(codes, tensor.Float8E4M3FN), exponents(c.need(scales))).Values()
	}
	return a.tiles(c.need(codes, tensor.Float8E4M3FN), c.need(scales)).Values()
}

// readAlgorithms returns the algorithm for each module and all beneath it. "" is the whole model.
func readAlgorithms(settings *config.Object) (map[string]algorithm, error) {
	name := strings.ToUpper(settings.String("quant_algo"))
	a, isKnown := algorithms[name]
	if !isKnown && name != "MIXED_PRECISION" && settings.Has("quant_algo") { // it is null if only the KV cache is quantised
		return nil, refuse(settings, "quant_algo")
	}
	var size int64
	var layers, groups *config.Object
	err := options{
		"quant_algo": anything, "group_size": &size, "quantized_layers": &layers, "config_groups": &groups,
		"has_zero_point": oneOf{"false"}, "pre_quant_scale": oneOf{"false"}, "quant_library": oneOf{`"modelopt"`},
		"producer": anything, "exclude_modules": anything, "ignore": anything,
		"kv_cache_quant_algo": anything, "kv_cache_scheme": anything, "kv_cache_quantized_layers": anything,
		"kv_cache_schema_version": anything, "kv_cache_deployment_supported": anything,
	}.read(settings)
	if isKnown {
		err = cmp.Or(err, a.resize(size, groups))
		return map[string]algorithm{"": a}, err
	}
	byModule := map[string]algorithm{}
	for _, module := range layers.Keys() {
		layer, err := readAlgorithms(layers.Object(module))
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", module, err)
		} else if a, found := layer[""]; found {
			byModule[module] = a
		}
	}
	return byModule, err
}

// resize takes the size of a tile from group_size, or from config_groups, which repeat the algorithm in the words of compressed-tensors.
func (a *algorithm) resize(size int64, groups *config.Object) error {
	bits := "8"
	if a.isFP4 {
		bits = "4"
	}
	for _, key := range groups.Keys() {
		side := cmp.Or(size, a.columns)
		err := options{
			"group_size": &size, "block_structure": oneOf{fmt.Sprintf("[%d,%d]", side, side)}, "strategy": anything,
			"num_bits": oneOf{bits}, "type": oneOf{`"float"`}, "symmetric": oneOf{"true"}, "dynamic": oneOf{"false"},
		}.read(groups.Object(key).Object("weights"))
		if err != nil {
			return err
		}
	}
	if size > 0 && a.rows > 1 {
		a.tile = tile{size, size}
	} else if size > 0 && a.columns > 0 {
		a.columns = size
	}
	return nil
}
