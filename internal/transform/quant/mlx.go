package quant

import (
	"cmp"
	"context"
	"fmt"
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
	"mxfp4":  {4, 32, tensor.Float4E2M1FN, tensor.Float8E8M0FNU},
	"mxfp8":  {8, 32, tensor.Float8E4M3FN, tensor.Float8E8M0FNU},
	"nvfp4":  {4, 16, tensor.Float4E2M1FN, tensor.Float8E4M3FN},
}

// mlx keeps the names and axes of mlx-lm's own model, so stacked experts stay stacked.
func mlx(c *checkpoint) (weights []weight, err error) {
	usual, modes, err := readMLXModes(c)
	if err != nil {
		return nil, err
	}
	for module, codes := range c.ending(".weight") {
		if codes.DType == tensor.Uint32 || c.find(module+".scales") != nil {
			weights = append(weights, weight{name: codes.Name, codes: codes, companions: c.findEach(module, ".scales", ".biases"), isPacked: true,
				values: func(context.Context) *array.Array { return cmp.Or(modes[module], usual).values(c, module) }})
		}
	}
	return weights, cmp.Or(c.refuseStrays(".weight", ".scales"), c.refuseStrays(".scales", ".biases"))
}

// readMLXModes takes the keys that are not options for modules. They hold a mode, or say whether the usual one applies.
func readMLXModes(c *checkpoint) (usual mlxMode, modes map[string]mlxMode, err error) {
	modes, modules := map[string]mlxMode{}, options{}
	for _, key := range c.settings.Keys() {
		text, hasCodes := c.settings.Text(key), c.find(key+".scales") != nil
		if own := c.settings.Object(key); len(own.Keys()) > 0 && (hasCodes || strings.Contains(key, ".") || own.Has("bits")) {
			if modes[key], err = readMLXMode(own, options{}); err != nil {
				return usual, nil, fmt.Errorf("%.200q: %w", key, err)
			}
			modules[key] = anything
		} else if text == "true" && (hasCodes || strings.Contains(key, ".")) || text == "false" && !hasCodes {
			modules[key] = anything
		} else if hasCodes {
			modules[key] = oneOf{}
		}
	}
	usual, err = readMLXMode(c.settings, modules)
	for _, key := range c.settings.Keys() {
		// If the module has another name here, the shapes would not show that it is read in the wrong mode.
		if mode := modes[key]; err == nil && c.find(key+".weight") == nil && mode != usual && mode.bits*mode.groupSize == usual.bits*usual.groupSize {
			err = fault.Unsupported("the settings for %.200q fit no module", key)
		}
	}
	return usual, modes, err
}

// readMLXMode gives what is left out the defaults of the mode, even in a module's settings.
func readMLXMode(settings *config.Object, known options) (mlxMode, error) {
	preset, isKnown := mlxModes[cmp.Or(settings.String("mode"), "affine")]
	mode := preset
	known["mode"], known["bits"], known["group_size"] = new(string), &mode.bits, &mode.groupSize
	known["global_scale"], known["quantize_input"] = oneOf{"false"}, anything
	switch err := known.read(settings); {
	case err != nil:
		return mode, err
	case !isKnown:
		return mode, refuse(settings, "mode")
	case mode.bits != preset.bits && (mode.codes != "" || !slices.Contains([]int64{2, 3, 5, 6, 8}, mode.bits)):
		return mode, refuse(settings, "bits")
	case mode.groupSize != preset.groupSize && (mode.codes != "" || mode.groupSize < 1):
		return mode, refuse(settings, "group_size")
	}
	return mode, nil
}

func (m mlxMode) values(c *checkpoint, module string) *array.Array {
	words := c.need(module+".weight", tensor.Uint32)
	last := len(words.Shape) - 1
	if last < 1 || words.Size == 0 || words.Shape[last]*32%m.bits != 0 || words.Shape[last]*32/m.bits%m.groupSize != 0 {
		return words.WithErr(fault.Malformed("the shape %v is not rows of groups of %d codes of %d bits", words.Shape, m.groupSize, m.bits))
	} else if c.find(module+".global_scale") != nil {
		return words.WithErr(fault.Unsupported("it has a global_scale, which is not supported"))
	}
	shape := append(slices.Clone(words.Shape[:last]), words.Shape[last]*32/m.bits)
	tiles, grid := values.Tiles{Rows: 1, Columns: m.groupSize}, tile{1, m.groupSize}.grid(shape)
	switch {
	case m.codes == "":
		tiles.Codes = values.Unpack(words, m.bits, shape[last])
		tiles.Scales, tiles.Biases = c.shaped(module+".scales", grid, scaleTypes...), c.shaped(module+".biases", grid, scaleTypes...)
	case c.find(module+".biases") != nil:
		return words.WithErr(fault.Malformed(`it has biases, but its "mode" has none`))
	default:
		tiles.Codes, tiles.Scales = array.As(words, m.codes, shape), array.As(c.shaped(module+".scales", grid, tensor.Uint8), m.scales, grid)
	}
	return tiles.Values()
}
