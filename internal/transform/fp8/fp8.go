// Package fp8 turns a dense model into block FP8, as transformers and vLLM load it.
//
// Loaders take every linear module for quantised unless the config excludes it. So a matrix is quantised only if it is
// known to be a linear layer that they will read rightly, and all other matrices are listed as exclusions.
package fp8

import (
	"context"
	"fmt"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/array/quantize"
	"tensorfs/internal/array/values"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/transform"
)

// declaration is the quantization_config.
type declaration struct {
	Method           string   `json:"quant_method"`
	Format           string   `json:"fmt"`
	ActivationScheme string   `json:"activation_scheme"`
	BlockSize        [2]int   `json:"weight_block_size"`
	NotConverted     []string `json:"modules_to_not_convert"`
	Ignored          []string `json:"ignored_layers"` // the same list, under vLLM's key
}

// Quantize is the transform of --quantize fp8. The model must hold no codes.
func Quantize(ctx context.Context, m *model.Model) (*model.Model, error) {
	settings, err := readConfig(ctx, m)
	if err != nil {
		return nil, err
	}
	architecture := arch.Of(settings)
	if m, err = splitExperts(m, architecture); err != nil {
		return nil, err
	}
	p := newPlan(m, architecture, settings)
	if len(p.quantized) == 0 {
		return nil, fault.Unsupported("%s: --quantize fp8 finds nothing to quantise: %s", m.Source(), p.whyNothing())
	}
	e := transform.NewEdit(m)
	for i := range m.Header().Tensors {
		switch t := &m.Header().Tensors[i]; {
		case p.quantized[t.Name]:
			codes, scales := quantize.FP8(t.Name, values.Of(t))
			e.Compute(t.Name, codes, tensor.Float8E4M3FN, t)
			e.Compute(t.Name+"_scale_inv", scales, tensor.Float32, t)
		case isWeight(t):
			e.Compute(t.Name, quantize.Finite(t.Name, array.Of(&t.Parts[0])), t.DType, t)
		default:
			e.Keep(t)
		}
	}
	exclusions := p.exclusions()
	settings.Set("quantization_config", declaration{
		Method:           "fp8",
		Format:           "e4m3",
		ActivationScheme: "dynamic",
		BlockSize:        [2]int{quantize.FP8Block, quantize.FP8Block},
		NotConverted:     exclusions,
		Ignored:          exclusions,
	})
	e.Put = append(e.Put, settings.File(config.Name))
	if p.misfits != nil {
		e.Notes.Addf("--quantize fp8 keeps the linear layers that do not divide into blocks of 128 by 128, "+
			"and those that loaders join with them: %s", example(p.misfits))
	}
	if p.unloadable != nil {
		e.Notes.Addf("--quantize fp8 keeps the weights that loaders cannot take as FP8: %s", example(p.unloadable))
	}
	return e.Model()
}

func readConfig(ctx context.Context, m *model.Model) (*config.Object, error) {
	if m.IsGGUF() && !m.HasHFNames() {
		return nil, fault.Misuse("%s: --quantize fp8 needs the names and the config of transformers; add --hf-names",
			m.Source())
	}
	settings, err := config.Read(ctx, m, config.Name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--quantize fp8 needs the model's config: %w", err)
	case settings == nil:
		return nil, fault.Misuse("%s: --quantize fp8 needs a config.json, to tell loaders of the scales; "+
			"give one with --config", m.Source())
	case settings.Has("_class_name"):
		return nil, fault.Unsupported("%s: this is a model of diffusers, which does not load block FP8", m.Source())
	}
	return settings, nil
}

// isWeight reports whether a tensor holds floats that must be finite. Buffers, such as masks and the limits of
// a clipped layer, may hold infinities.
func isWeight(t *tensor.Tensor) bool {
	isParameter := strings.HasSuffix(t.Name, "weight") || strings.HasSuffix(t.Name, "bias") && len(t.Shape) == 1
	return isDenseFloat(t) && (isParameter || isStacked(t))
}

func isDenseFloat(t *tensor.Tensor) bool {
	return t.Layout == tensor.Dense && values.IsFloat(t.DType) && t.Err() == nil
}
