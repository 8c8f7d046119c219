// Package quant finds the quantised weights of a checkpoint, by the scheme that its own config declares.
//
// A scheme is a file that reads its options and says which tensors make up each weight, and a row in [schemes].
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
	"compressed-tensors": compressedTensors,
	"fp8":                blockFP8,
	"gptq":               gptq,
	"mlx":                mlx,
	"modelopt":           modelOpt,
	"mxfp4":              gptOSS,
}

// A scheme returns the weights of a checkpoint that declares it. It reads no tensor's data.
type scheme func(*checkpoint) ([]weight, error)

// A weight is one dense tensor, and the stored ones that it takes the place of.
type weight struct {
	name       string
	codes      *tensor.Tensor
	companions []*tensor.Tensor // those that are nil are passed over
	isPacked   bool             // the codes' type says nothing about them
	// values gives float32. It may read a small companion, such as one that holds the shape.
	values func(context.Context) *array.Array
}

func (w *weight) members() []*tensor.Tensor {
	return slices.DeleteFunc(append([]*tensor.Tensor{w.codes}, w.companions...), func(t *tensor.Tensor) bool { return t == nil })
}

// Dequantize is the step of --dequantize.
func Dequantize(ctx context.Context, m *model.Model) (*model.Model, error) {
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
		return nil, fmt.Errorf("%s: cannot dequantise %s: %w", m.Source(), cmp.Or(fmt.Sprintf("%.40s", c.method), "it"), err)
	}
	e, dtype, used := transform.NewEdit(m), cmp.Or(c.config.DType(), tensor.Float32), map[*tensor.Tensor]bool{}
	e.Facts.Scheme, e.Put = "", c.undeclared()
	for i, w := range weights {
		e.Compute(w.name, dense[i], dtype, w.members()...)
		for _, t := range w.members() {
			used[t] = true
		}
	}
	for t := range c.tensors {
		switch {
		case used[t] || c.dropped[t]:
		case values.IsQuantised(t):
			e.Compute(t.Name, values.Float32(t), dtype, t)
		default:
			e.Keep(t)
		}
	}
	clear(e.Facts.Codes)
	return e.Model()
}

// valuesOf describes many weights at once, since each weight may have to ask a server for its shape. It reports the first that fails.
func valuesOf(ctx context.Context, weights []weight) ([]*array.Array, error) {
	dense := make([]*array.Array, len(weights))
	err := parallel.Each(len(weights), 32, func(i int) error {
		if dense[i] = weights[i].values(ctx); dense[i].Err != nil {
			return fmt.Errorf("tensor %.200q: %w", weights[i].codes.Name, dense[i].Err)
		}
		return context.Cause(ctx)
	})
	return dense, err
}
