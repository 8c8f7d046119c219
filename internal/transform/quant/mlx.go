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
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// An mlxMode says what the rows of a module's uint32 words hold.
type mlxMode struct {
	bits, groupSize int64
	codes, scales   tensor.DType // of the float modes, which have no biases and allow no other sizes
}

var mlxModes = map[string]mlxMode{
	"affine": {bits: 4, groupSize: 64},
	"mxfp4":  {bits: 4, groupSize: 32, codes: tensor.Float4E2M1FN, scales: tensor.Float8E8M0FNU},
	"mxfp8":  {bits: 8, groupSize: 32, codes: tensor.Float8E4M3FN, scales: tensor.Float8E8M0FNU},
	"nvfp4":  {bits: 4, groupSize: 16, codes: tensor.Float4E2M1FN, scales: tensor.Float8E4M3FN},
}

var mlxAffineBits = []int64{2, 3, 4, 5, 6, 8}

// mlx reads MLX's checkpoints. It keeps the names and axes of mlx-lm's own model, so stacked experts stay stacked.
func mlx(c *checkpoint) (weights []weight, err error) {
	if modelType := c.config.String("model_type"); strings.Contains(modelType, "hadamard") {
		return nil, fault.Unsupported("the model_type %.100q stores its weights after a Hadamard rotation, "+
			"which tensorfs does not undo", modelType)
	}
	general, modes, err := readMLXModes(c)
	if err != nil {
		return nil, err
	}
	widths := c.mlxWidths()
	for module, codes := range c.ending(".weight") {
		if codes.DType != tensor.Uint32 && c.find(module+".scales") == nil {
			continue
		}
		mode, isListed := modes[module]
		if !isListed {
			mode = general
			if err := mode.checkWidth(c, module, widths); err != nil {
				return nil, err
			}
		}
		weights = append(weights, weight{
			name: codes.Name, codes: codes, companions: c.findEach(module, ".scales", ".biases"), isPacked: true,
			values: func(context.Context) *array.Array { return mode.values(c, module) },
		})
	}
	return weights, cmp.Or(c.refuseStrays(".weight", ".scales"), c.refuseStrays(".scales", ".biases"))
}

// readMLXModes returns the general mode, and those of the modules that have their own. A key of the settings that is
// no option names a module: it holds the module's mode, or a bool that says whether the module is quantised at all.
func readMLXModes(c *checkpoint) (general mlxMode, modes map[string]mlxMode, err error) {
	modes = map[string]mlxMode{}
	moduleKeys := options{}
	for _, key := range c.settings.Keys() {
		own, text := c.settings.Object(key), c.settings.Text(key)
		hasCodes := c.find(key+".scales") != nil
		namesModule := hasCodes || strings.Contains(key, ".")
		switch {
		case len(own.Keys()) > 0 && (namesModule || own.Has("bits")):
			if modes[key], err = readMLXMode(own, options{}); err != nil {
				return general, nil, fmt.Errorf("%.200q: %w", key, err)
			}
			moduleKeys[key] = anything
		case text == "true" && namesModule, text == "false" && !hasCodes:
			moduleKeys[key] = anything
		case hasCodes:
			moduleKeys[key] = oneOf{}
		}
	}
	if general, err = readMLXMode(c.settings, moduleKeys); err != nil {
		return general, nil, err
	}
	for _, key := range c.settings.Keys() {
		// If the tensors have that module under another name, their shapes would not show that the mode is wrong.
		mode := modes[key]
		hasSameShapes := mode.bits*mode.groupSize == general.bits*general.groupSize
		if c.find(key+".weight") == nil && mode != general && hasSameShapes {
			return general, nil, fault.Unsupported("the settings for %.200q fit no module", key)
		}
	}
	return general, modes, nil
}

// readMLXMode reads the general settings or a module's, and accepts the further keys in known.
// What is left out takes the mode's default, even in a module's settings.
func readMLXMode(settings *config.Object, known options) (mlxMode, error) {
	preset, isKnown := mlxModes[cmp.Or(settings.String("mode"), "affine")]
	mode := preset
	maps.Copy(known, options{
		"mode": new(string), "bits": &mode.bits, "group_size": &mode.groupSize,
		"global_scale": oneOf{"false"}, "quantize_input": anything,
	})
	err := known.read(settings)
	isFloat := mode.codes != ""
	switch {
	case err != nil:
		return mode, err
	case !isKnown:
		return mode, refuse(settings, "mode")
	case mode.bits != preset.bits && (isFloat || !slices.Contains(mlxAffineBits, mode.bits)):
		return mode, refuse(settings, "bits")
	case mode.groupSize != preset.groupSize && (isFloat || mode.groupSize < 1):
		return mode, refuse(settings, "group_size")
	}
	return mode, nil
}

func (m mlxMode) values(c *checkpoint, module string) *array.Array {
	words := c.need(module+".weight", tensor.Uint32)
	last := len(words.Shape) - 1
	if last < 1 || words.Size == 0 || words.Shape[last]*32%m.bits != 0 || words.Shape[last]*32/m.bits%m.groupSize != 0 {
		return words.WithErr(fault.Malformed("the shape %v is not rows of groups of %d codes of %d bits",
			words.Shape, m.groupSize, m.bits))
	}
	if c.find(module+".global_scale") != nil {
		return words.WithErr(fault.Unsupported("it has a global_scale, which is not supported"))
	}
	shape := append(slices.Clone(words.Shape[:last]), words.Shape[last]*32/m.bits)
	grid := tile{rows: 1, columns: m.groupSize}.grid(shape)
	tiles := values.Tiles{Rows: 1, Columns: m.groupSize}
	switch {
	case m.codes == "":
		tiles.Codes = values.Fields(words, m.bits, shape[last])
		tiles.Scales = c.shaped(module+".scales", grid, scaleTypes...)
		tiles.Biases = c.shaped(module+".biases", grid, scaleTypes...)
	case c.find(module+".biases") != nil:
		return words.WithErr(fault.Malformed(`it has biases, but its "mode" has none`))
	default:
		tiles.Codes = array.As(words, m.codes, shape)
		tiles.Scales = array.As(c.shaped(module+".scales", grid, tensor.Uint8), m.scales, grid)
	}
	return tiles.Values()
}
