// Package quant finds the quantised weights of a checkpoint, by the scheme that its config or its own tensors declare.
//
// Each scheme has a file, which reads its options and says which tensors make up each weight, and a row in [schemes].
// Nothing is guessed: a scheme, an option or a tensor of codes that is not understood refuses the whole model by name.
package quant

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/transform"
)

// schemes are keyed by quant_method.
var schemes = map[string]scheme{
	"awq":                awq,
	"bitsandbytes":       bitsAndBytes,
	"comfyui":            comfyUI,
	"compressed-tensors": compressedTensors,
	"fp8":                blockFP8,
	"gptq":               gptq,
	"mlx":                mlx,
	"modelopt":           modelOpt,
	"mxfp4":              gptOSS,
	"mxfp8":              blockFP8,
}

// A scheme returns the weights of a checkpoint that declares it. It reads no tensor's data.
type scheme func(*checkpoint) ([]weight, error)

// A weight is one dense tensor, and the stored ones that it replaces.
type weight struct {
	name       string
	codes      *tensor.Tensor
	companions []*tensor.Tensor // scales, zero points and the like; nil elements are skipped
	isPacked   bool             // an element of codes holds several codes, and means nothing under its type
	// values gives the weight as float32. It may read a small companion, such as one that holds the shape.
	// It is called again for each use of the weight, so it must change nothing.
	values func(context.Context) *array.Array
}

// members returns the codes and the companions that exist.
func (w *weight) members() []*tensor.Tensor {
	all := append([]*tensor.Tensor{w.codes}, w.companions...)
	return slices.DeleteFunc(all, func(t *tensor.Tensor) bool { return t == nil })
}

// Dequantize is the transform of --dequantize.
func Dequantize(ctx context.Context, m *model.Model) (*model.Model, error) {
	m, err := ApplyFactors(m, "--dequantize")
	if err != nil {
		return nil, err
	}
	c, err := declared(ctx, m)
	if err != nil {
		return nil, fmt.Errorf("--dequantize needs the checkpoint's config: %w", err)
	}
	c.settingsStore.keepResults()
	dtype := cmp.Or(c.config.DType(), tensor.Float32)
	weights, err := c.weights()
	var dense []tensor.Part
	if err == nil {
		dense, err = partsOf(ctx, weights, dtype)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: cannot dequantise %.40s: %w", m.Source(), cmp.Or(c.method, "it"), err)
	}
	e := transform.NewEdit(m)
	e.Facts.Scheme = ""
	e.Put = c.undeclared()
	e.Header.Metadata = withoutDeclaration(e.Header.Metadata)
	for i, w := range weights {
		e.Add(w.name, dense[i], w.members()...)
	}
	for _, t := range c.leftOver(weights) {
		if values.IsQuantised(t) {
			e.Compute(t.Name, values.Float32(t), dtype, t)
		} else {
			e.Keep(t)
		}
	}
	clear(e.Facts.Codes)
	dequantised, err := e.Model()
	if err != nil || len(weights) == 0 {
		return dequantised, err
	}
	return stackExperts(dequantised, c.config)
}

// partsOf describes the weights in parallel, since each may have to ask a server for its shape.
// It reports the first that fails.
func partsOf(ctx context.Context, weights []weight, dtype tensor.DType) ([]tensor.Part, error) {
	const workers = 32
	dense := make([]tensor.Part, len(weights))
	err := parallel.Each(len(weights), workers, func(i int) error {
		describe := weights[i].values
		first := describe(ctx)
		if first.Err != nil {
			return fmt.Errorf("tensor %.200q: %w", weights[i].codes.Name, first.Err)
		}
		dense[i] = array.RoundedPart(first, dtype, func() *array.Array { return describe(context.Background()) })
		return context.Cause(ctx)
	})
	return dense, err
}
