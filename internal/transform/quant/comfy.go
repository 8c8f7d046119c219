package quant

import (
	"context"
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// ComfyUI's single files have float8 weights times one scale each, and declare them in one of three ways:
//
//   - a marker tensor scaled_fp8, with the scales in MODULE.scale_weight;
//   - JSON in a tensor MODULE.comfy_quant, with the scales in MODULE.weight_scale;
//   - the same JSON for each module, under a key of the header.
const (
	comfyMarker    = "scaled_fp8"
	comfySettings  = ".comfy_quant"
	comfyHeaderKey = "_quantization_metadata"

	// comfySecondScale belongs to NVFP4, which is to be refused by its name and not for a leftover tensor.
	comfySecondScale = ".weight_scale_2"
)

func isComfyMarker(name string) bool {
	return lastName(name) == comfyMarker || strings.HasSuffix(name, comfySettings)
}

func comfyUI(c *checkpoint) (weights []weight, err error) {
	header, err := c.headerObject(comfyHeaderKey)
	if err != nil {
		return nil, err
	}
	layers := header.Object("layers")
	c.drop(".scale_input", ".input_scale", comfyMarker)
	for module, codes := range c.ending(".weight") {
		w := weight{name: codes.Name, codes: codes, isPacked: codes.DType == tensor.Uint8}
		switch listed := listedSettings(layers, module); {
		case c.find(module+comfySettings) != nil:
			w.companions = c.findEach(module, ".weight_scale", comfySecondScale, comfySettings)
			w.values = func(ctx context.Context) *array.Array {
				settings, err := c.readJSON(ctx, module+comfySettings)
				if err != nil {
					return array.Failed(fmt.Errorf("its comfy_quant: %w", err))
				}
				return c.comfyValues(module, settings)
			}
		case listed != nil:
			if _, err := comfyType(listed); err != nil {
				return nil, fmt.Errorf("%.200q: %w", module, err)
			}
			w.companions = c.findEach(module, ".weight_scale")
			w.values = func(context.Context) *array.Array { return c.comfyValues(module, listed) }
		case c.find(module+".scale_weight") != nil && values.IsFloat(codes.DType):
			w.companions = c.findEach(module, ".scale_weight")
			w.values = func(context.Context) *array.Array {
				return broadcastScales(c.need(codes.Name), c.need(module+".scale_weight"))
			}
		default:
			continue
		}
		weights = append(weights, w)
	}
	return weights, nil
}

// listedSettings returns what the header says of a module, or nil. Its names may lack a prefix that
// the tensors have, such as "model.diffusion_model.".
func listedSettings(layers *config.Object, module string) *config.Object {
	for name, found := module, true; found; _, name, found = strings.Cut(name, ".") {
		if format := layers.String(name); format != "" { // early files give only the format
			settings := new(config.Object)
			settings.Set("format", format)
			return settings
		}
		if settings := layers.Object(name); settings != nil {
			return settings
		}
	}
	return nil
}

// comfyType returns the type of the codes that a module's settings declare.
func comfyType(settings *config.Object) (tensor.DType, error) {
	switch dtype := tensor.DType(settings.String("format")); dtype {
	case tensor.Float8E4M3FN, tensor.Float8E5M2:
		known := options{"format": anything, "full_precision_matrix_mult": anything, "orig_dtype": anything}
		return dtype, known.read(settings)
	case "nvfp4":
		return "", errTiledScales
	}
	return "", refuse(settings, "format")
}

func (c *checkpoint) comfyValues(module string, settings *config.Object) *array.Array {
	dtype, err := comfyType(settings)
	if err != nil {
		return array.Failed(err)
	}
	if c.find(module+comfySecondScale) != nil {
		return array.Failed(fault.Unsupported("float8 has no use for %.200q", module+comfySecondScale))
	}
	codes := c.need(module+".weight", dtype, tensor.Uint8) // some writers save float8 as plain bytes
	return broadcastScales(array.As(codes, dtype, codes.Shape), c.need(module+".weight_scale"))
}

// broadcastScales multiplies codes of any rank by one scale, or by a column of scales, one for each row.
func broadcastScales(codes, scales *array.Array) *array.Array {
	if codes.Err != nil || scales.Err != nil {
		return codes.WithErr(scales.Err)
	}
	rows := scales.Elements()
	isColumn := len(scales.Shape) == len(codes.Shape) && rows > 1 && scales.Shape[0] == rows && codes.Shape[0] == rows
	if rows != 1 && !isColumn {
		return codes.WithErr(fault.Malformed("its scales have the shape %v, which does not go with %v codes",
			scales.Shape, codes.Shape))
	}
	matrix := array.As(codes, codes.DType, tensor.Shape{rows, codes.Elements() / rows})
	return array.As(values.Tiles{Codes: matrix, Rows: 1, Scales: scales}.Values(), tensor.Float32, codes.Shape)
}
