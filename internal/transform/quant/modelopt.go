package quant

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// An algorithm is what one value of ModelOpt's quant_algo stands for.
type algorithm struct {
	tile
	isFP4 bool
}

var algorithms = map[string]algorithm{
	"FP8":                       {tile: perTensor},
	"FP8_PER_CHANNEL_PER_TOKEN": {tile: perRow},
	"FP8_PB_WO":                 {tile: tile{rows: 128, columns: 128}},
	"MXFP8":                     {tile: perMX},
	"NVFP4":                     {tile: tile{rows: 1, columns: 16}, isFP4: true},
	"W4A16_NVFP4":               {tile: tile{rows: 1, columns: 16}, isFP4: true},
}

// algorithmsByModule has the algorithm of a module and of all beneath it. The key "" is the whole model.
type algorithmsByModule map[string]algorithm

func (m algorithmsByModule) find(module string) (a algorithm, found bool) {
	a, found = m[module]
	for !found && module != "" {
		module = module[:max(strings.LastIndexByte(module, '.'), 0)]
		a, found = m[module]
	}
	return a, found
}

// modelOpt reads NVIDIA's scheme: 8-bit or 4-bit floats times weight_scale.
// For 4-bit floats, weight_scale is float8, and is first multiplied by weight_scale_2.
func modelOpt(c *checkpoint) (weights []weight, err error) {
	settings := c.settings
	if inner := settings.Object("quantization"); inner != nil { // as in hf_quant_config.json
		if err := (options{"producer": anything, "quantization": anything}).read(settings); err != nil {
			return nil, err
		}
		settings = inner
	}
	byModule, err := readAlgorithms(settings, options{})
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
		a, found := byModule.find(module)
		if !found {
			return nil, fault.Unsupported(
				"%.200q holds codes, but neither quant_algo nor quantized_layers says of what kind", t.Name)
		}
		w, err := a.weight(c, t)
		if err != nil {
			return nil, err
		}
		weights = append(weights, w)
	}
	return weights, nil
}

// weight describes the codes of a module, or of stacked experts.
func (a algorithm) weight(c *checkpoint, codes *tensor.Tensor) (weight, error) {
	scales := codes.Name + "_scale"
	switch isStacked := !strings.HasSuffix(codes.Name, ".weight"); {
	case isStacked && a.tile != perTensor: // they are saved transposed, which the shape of a square one does not show
		return weight{}, fault.Unsupported(
			"%.200q holds stacked experts, which are supported only with the quant_algo FP8", codes.Name)
	case isStacked:
		scales = codes.Name + "_weight_scale"
	case a.isFP4 && c.mayHaveTiledScales():
		return weight{}, errTiledScales
	case !a.isFP4 && c.find(scales) == nil && c.find(scales+"_inv") != nil:
		scales += "_inv" // a module that was FP8 already keeps its names
	}
	w := weight{name: codes.Name, codes: codes, companions: []*tensor.Tensor{c.find(scales)}, isPacked: a.isFP4}
	if a.isFP4 {
		w.companions = append(w.companions, c.find(scales+"_2"))
	}
	w.values = func(context.Context) *array.Array { return a.values(c, codes.Name, scales) }
	return w, nil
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
		products := perTensor.tiles(c.need(scales, tensor.Float8E4M3FN), c.need(scales+"_2")).Values()
		return a.tiles(a.wholeGroups(e2m1Pairs(c.need(codes, tensor.Uint8))), products).Values()
	case a.tile == perMX:
		return a.tiles(c.need(codes, tensor.Float8E4M3FN), exponents(c.need(scales))).Values()
	}
	return a.tiles(c.need(codes, tensor.Float8E4M3FN), c.need(scales)).Values()
}

// readAlgorithms reads ModelOpt's keys, and the caller's own in known, which it adds to.
func readAlgorithms(settings *config.Object, known options) (algorithmsByModule, error) {
	name := strings.ToUpper(settings.String("quant_algo"))
	a, isKnown := algorithms[name]
	// quant_algo is null if only the KV cache is quantised.
	if !isKnown && name != "MIXED_PRECISION" && settings.Has("quant_algo") {
		return nil, refuse(settings, "quant_algo")
	}
	var groupSize int64
	var layers, groups *config.Object
	maps.Copy(known, options{
		"quant_algo": anything, "group_size": &groupSize, "quantized_layers": &layers, "config_groups": &groups,
		"has_zero_point": oneOf{"false"}, "pre_quant_scale": oneOf{"false"}, "quant_library": oneOf{`"modelopt"`},
		"producer": anything, "exclude_modules": anything, "ignore": anything, "moe_quant_algo": oneOf{`"NVFP4"`},
		"kv_cache_quant_algo": anything, "kv_cache_scheme": anything, "kv_cache_quantized_layers": anything,
		"kv_cache_schema_version": anything, "kv_cache_deployment_supported": anything,
	})
	if err := known.read(settings); err != nil {
		return nil, err
	}
	if isKnown {
		err := a.resize(groupSize, groups)
		return algorithmsByModule{"": a}, err
	}
	byModule := algorithmsByModule{}
	for _, module := range layers.Keys() {
		own, err := readAlgorithms(layers.Object(module), options{})
		if err != nil {
			return nil, fmt.Errorf("%.200q: %w", module, err)
		}
		if a, found := own[""]; found {
			byModule[module] = a
		}
	}
	return byModule, nil
}

// resize takes the size of a tile from group_size or from config_groups,
// which repeat the algorithm in the terms of compressed-tensors.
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
		a.tile = tile{rows: size, columns: size}
	} else if size > 0 && a.columns > 0 {
		a.columns = size
	}
	return nil
}
