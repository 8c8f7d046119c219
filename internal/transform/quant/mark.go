package quant

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// Mark is the step of a model that is not dequantised: it tells its codes and companions from its weights, and says so in a note.
// arithmeticFlag is a later flag that would corrupt codes, or "". With one, a refusal takes the place of the note.
// Without one, Mark never fails for what the checkpoint declares.
func Mark(arithmeticFlag string) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) { return mark(ctx, m, arithmeticFlag) }
}

func mark(ctx context.Context, m *model.Model, arithmeticFlag string) (*model.Model, error) {
	suspect := slices.ContainsFunc(m.Header().Tensors, mayBeCodes)
	if m.IsRemote() && !suspect {
		return m, nil // not worth a request
	}
	var notes model.Notes
	c, err := declared(ctx, m)
	switch {
	case err != nil && suspect && arithmeticFlag != "" && m.Header().Format != "gguf": // its blocks describe themselves
		return nil, fmt.Errorf("%s must know whether the tensors are codes: %w", arithmeticFlag, err)
	case err != nil && suspect && ctx.Err() == nil:
		notes.Addf("cannot tell whether the tensors are quantised: %v", err)
		return m.Derive(model.Change{Notes: notes}), nil
	case err != nil || c.method == "" && !suspect:
		return m, ctx.Err()
	case c.method == "":
		return c.markUndeclared(arithmeticFlag)
	}
	weights, err := c.weights()
	if err == nil && len(weights) == 0 {
		return m, nil // the config is that of another file in the folder
	}
	if arithmeticFlag != "" {
		advice := "add --dequantize"
		if err != nil {
			advice = "--dequantize cannot read it either, and says why"
		}
		return nil, fault.Misuse("%s: %s would corrupt the codes and scales of a checkpoint that is quantised with %.40s; %s", m.Source(), arithmeticFlag, c.method, advice)
	}
	facts := &model.Facts{From: m.Facts().From, Scheme: c.method, Codes: map[string]model.Code{}, Incomplete: err != nil}
	if err != nil {
		facts.Codes = c.packedByName()
	}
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

// markUndeclared is for codes that have been parted from their config. Other formats, such as ONNX, describe their own.
func (c *checkpoint) markUndeclared(arithmeticFlag string) (*model.Model, error) {
	if format := c.Header().Format; format != "safetensors" && format != "torch" {
		return c.Model, nil
	}
	for t := range c.tensors {
		if err := c.checkUndeclared(t); err != nil && arithmeticFlag != "" {
			return nil, fault.Misuse("%s: %s would corrupt codes and scales: %v, and add --dequantize", c.Source(), arithmeticFlag, err)
		} else if err != nil {
			var notes model.Notes
			notes.Addf("%s seems to hold codes, not weights: %v, and add --dequantize", c.Source(), err)
			return c.Derive(model.Change{Facts: &model.Facts{From: c.Facts().From, Codes: c.packedByName()}, Notes: notes}), nil
		}
	}
	return c.Model, nil
}

// packedByName finds packed codes where no scheme says which they are. bitsandbytes and HQQ can store them as floats.
func (c *checkpoint) packedByName() map[string]model.Code {
	codes := map[string]model.Code{}
	for t := range c.tensors {
		if slices.Contains([]string{"qweight", "weight_packed", "W_q"}, lastName(t.Name)) || c.find(t.Name+".absmax") != nil {
			codes[t.Name] = model.Code{Packed: true}
		}
	}
	return codes
}
