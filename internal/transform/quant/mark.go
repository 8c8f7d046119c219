package quant

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// Mark is the transform of a model that is not dequantised. It records which tensors are codes and companions,
// and says so in a note. It never fails for what the checkpoint declares, unless arithmeticFlag is given:
// that names a later flag which would corrupt codes, and makes them an error.
func Mark(arithmeticFlag string) transform.Func {
	if arithmeticFlag == "" {
		return mark
	}
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		m, err := ApplyFactors(m, arithmeticFlag)
		if err != nil {
			return nil, err
		}
		return m, refuseCodes(ctx, m, arithmeticFlag)
	}
}

// looksPlain reports whether a model shows no sign of codes, by its tensors' types and names.
func looksPlain(m *model.Model) bool {
	return !slices.ContainsFunc(m.Header().Tensors, func(t tensor.Tensor) bool {
		return mayBeCodes(t) || isCompanion(t.Name)
	})
}

// refuseCodes fails if the model holds codes, or if a damaged config hides whether it does.
func refuseCodes(ctx context.Context, m *model.Model, flag string) error {
	c, err := declared(ctx, m)
	switch {
	case err != nil && (looksPlain(m) || m.IsGGUF()):
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("%s must know whether the tensors are codes: %w", flag, err)
	case c.method == "":
		if err := c.checkUndeclared(); err != nil {
			return fault.Misuse("%s: %s would corrupt codes and scales: %v", m.Source(), flag, err)
		}
		return nil
	}
	advice := "add --dequantize"
	weights, err := c.weights()
	switch {
	case err != nil:
		advice = "--dequantize cannot read it either, and says why"
	case len(weights) == 0:
		return nil // the config is that of another file in the folder
	}
	return fault.Misuse("%s: %s would corrupt the codes and scales of a checkpoint that is quantised with %.40s; %s",
		m.Source(), flag, c.method, advice)
}

func mark(ctx context.Context, m *model.Model) (*model.Model, error) {
	isPlain := looksPlain(m)
	if isPlain && m.IsRemote() {
		return m, nil // not worth a request
	}
	var notes model.Notes
	c, err := declared(ctx, m)
	switch {
	case err != nil && !isPlain && ctx.Err() == nil:
		notes.Addf("cannot tell whether the tensors are quantised: %v", err)
		return m.Derive(model.Change{Notes: notes}), nil
	case err != nil || c.method == "" && isPlain:
		return m, ctx.Err()
	case c.method == "":
		return c.markUndeclared(), nil
	}
	weights, err := c.weights()
	if err == nil && len(weights) == 0 {
		return m, nil // the config is that of another file in the folder
	}
	facts := &model.Facts{From: m.Facts().From, Scheme: c.method, Codes: map[string]model.Code{},
		Incomplete: err != nil}
	const shown = "%s is quantised with %.40s: these are its codes, not its weights"
	if err != nil {
		facts.Codes = c.packedByName()
		notes.Addf(shown+", and --dequantize refuses it: %v", m.Source(), c.method, err)
	} else {
		notes.Addf(shown+"; add --dequantize", m.Source(), c.method)
	}
	c.recordCodes(weights, facts.Codes)
	return m.Derive(model.Change{Facts: facts, Notes: notes}), nil
}

// recordCodes enters each tensor of the scheme in codes, with the weight that it belongs to.
func (c *checkpoint) recordCodes(weights []weight, codes map[string]model.Code) {
	for _, w := range weights {
		for _, t := range w.members() {
			isPackedZeros := w.isPacked && t.DType == tensor.Int32 && len(t.Shape) >= 2
			codes[t.Name] = model.Code{Weight: w.name, Packed: isPackedZeros}
		}
		codes[w.codes.Name] = model.Code{Weight: w.name, Packed: w.isPacked, Values: w.values}
	}
	for t := range c.dropped {
		module := moduleOf(t.Name)
		codes[t.Name] = model.Code{Weight: cmp.Or(codes[module+"weight"].Weight, codes[module+"weight_packed"].Weight)}
	}
}

// markUndeclared notes codes that no scheme is declared for. It leaves alone the formats that
// describe their own, such as ONNX, whose users know what they hold.
func (c *checkpoint) markUndeclared() *model.Model {
	if !c.Traits().IsForLoaders {
		return c.Model
	}
	err := c.checkUndeclared()
	if err == nil {
		return c.Model
	}
	var notes model.Notes
	notes.Addf("%s seems to hold codes, not weights: %v", c.Source(), err)
	return c.Derive(model.Change{Facts: &model.Facts{From: c.Facts().From, Codes: c.packedByName()}, Notes: notes})
}

// packedByName finds packed codes where no scheme says which they are. bitsandbytes and HQQ can store them as floats.
func (c *checkpoint) packedByName() map[string]model.Code {
	codes := map[string]model.Code{}
	for t := range c.tensors {
		hasPackedName := slices.Contains([]string{"qweight", "weight_packed", "W_q"}, lastName(t.Name))
		if hasPackedName || c.find(t.Name+".absmax") != nil {
			codes[t.Name] = model.Code{Packed: true}
		}
	}
	return codes
}
