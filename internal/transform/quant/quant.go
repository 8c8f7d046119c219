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
	weights, err := c.weights()
	var dense []*array.Array
	if err == nil {
		dense, err = valuesOf(ctx, weights)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: cannot dequantise %.40s: %w", m.Source(), cmp.Or(c.method, "it"), err)
	}
	dtype := cmp.Or(c.config.DType(), tensor.Float32)
	e := transform.NewEdit(m)
	e.Facts.Scheme = ""
	e.Put = c.undeclared()
	e.Header.Metadata = withoutDeclaration(e.Header.Metadata)
	for i, w := range weights {
		e.Compute(w.name, dense[i], dtype, w.members()...)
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

// valuesOf describes the weights in parallel, since each may have to ask a server for its shape.
// It reports the first that fails.
func valuesOf(ctx context.Context, weights []weight) ([]*array.Array, error) {
	const workers = 32
	dense := make([]*array.Array, len(weights))
	err := parallel.Each(len(weights), workers, func(i int) error {
		dense[i] = weights[i].values(ctx)
		if dense[i].Err != nil {
			return fmt.Errorf("tensor %.200q: %w", weights[i].codes.Name, dense[i].Err)
		}
		return context.Cause(ctx)
	})
	return dense, err
}
