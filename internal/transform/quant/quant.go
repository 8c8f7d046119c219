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
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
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

// Mark is the step of a model that is not dequantised: it tells its codes and companions from its weights, and says so.
// It never fails for what the checkpoint declares.
func Mark(ctx context.Context, m *model.Model) (*model.Model, error) {
	suspect := slices.ContainsFunc(m.Header().Tensors, mayBeCodes)
	if m.IsRemote() && !suspect {
		return m, nil // not worth a request
	}
	var notes model.Notes
	c, err := declared(ctx, m)
	if err != nil && suspect && ctx.Err() == nil {
		notes.Addf("cannot tell whether the tensors are quantised: %v", err)
		return m.Derive(model.Change{Notes: notes}), nil
	} else if err != nil || c.method == "" {
		return m, ctx.Err()
	}
	weights, err := c.weights()
	if err == nil && len(weights) == 0 {
		return m, nil // the config is that of another file in the folder
	}
	facts := &model.Facts{From: m.Facts().From, Scheme: c.method, Codes: map[string]model.Code{}, Incomplete: err != nil}
	for _, w := range weights {
		for _, t := range w.members() {
			isPackedZeros := w.isPacked && t.DType == tensor.Int32 && len(t.Shape) >= 2
			facts.Codes[t.Name] = model.Code{Weight: w.name, Packed: isPackedZeros}
		}
		facts.Codes[w.codes.Name] = model.Code{Weight: w.name, Packed: w.isPacked, Values: w.values}
	}
	for t := range c.dropped {
		module := t.Name[:strings.LastIndexByte(t.Name, '.')+1]
		facts.Codes[t.Name] = model.Code{Weight: cmp.Or(facts.Codes[module+"weight"].Weight, facts.Codes[module+"weight_packed"].Weight)}
	}
	if err != nil {
		notes.Addf("%s is quantised with %.40s: these are its codes, not its weights, and --dequantize refuses it: %v", m.Source(), c.method, err)
	} else {
		notes.Addf("%s is quantised with %.40s: these are its codes, not its weights; add --dequantize", m.Source(), c.method)
	}
	return m.Derive(model.Change{Facts: facts, Notes: notes}), nil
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

// valuesOf works side by side, since each weight may have to ask a server for its shape. It reports the first that fails.
func valuesOf(ctx context.Context, weights []weight) ([]*array.Array, error) {
	dense := make([]*array.Array, len(weights))
	var group errgroup.Group
	var failed atomic.Bool
	group.SetLimit(32)
	for i := 0; i < len(weights) && ctx.Err() == nil && !failed.Load(); i++ {
		group.Go(func() error {
			if dense[i] = weights[i].values(ctx); dense[i].Err != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = group.Wait()
	if i := slices.IndexFunc(dense, func(a *array.Array) bool { return a != nil && a.Err != nil }); i >= 0 {
		return nil, fmt.Errorf("tensor %.200q: %w", weights[i].codes.Name, dense[i].Err)
	}
	return dense, context.Cause(ctx)
}
