package listing

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
)

// shapeWorkers is how many weights may wait for a server to give their shapes.
const shapeWorkers = 32

// Weights tells the parameters of a quantised checkpoint from the elements that it stores.
// The zero value is that of a model without codes.
type Weights struct {
	facts  model.Facts
	values map[string]*array.Array // by the name of the codes
}

// FindWeights finds the shapes that the picked codes stand for. Its error is that of the
// first weight whose shape is unknown; the result still serves for the others.
func FindWeights(ctx context.Context, facts *model.Facts, tensors []tensor.Tensor, picked []int) (Weights, error) {
	var codes []string
	for _, i := range picked {
		if facts.Codes[tensors[i].Name].Values != nil {
			codes = append(codes, tensors[i].Name)
		}
	}
	found := make([]*array.Array, len(codes))
	err := parallel.Each(len(codes), shapeWorkers, func(i int) error {
		found[i] = facts.Codes[codes[i]].Values(ctx) // each array has its own error
		return nil
	})
	if err != nil {
		return Weights{facts: model.Facts{Incomplete: true}}, err
	}
	w := Weights{facts: *facts, values: make(map[string]*array.Array, len(codes))}
	var first error
	for i, name := range codes {
		w.values[name] = found[i]
		if first == nil && found[i].Err != nil {
			first = fmt.Errorf("cannot count the parameters in %.200q: %w", name, found[i].Err)
		}
	}
	return w, first
}

// parameters returns how many of the model's parameters t holds.
func (w Weights) parameters(t *tensor.Tensor) (count int64, known bool) {
	if values := w.values[t.Name]; values != nil {
		return values.Elements(), values.Err == nil
	}
	if code, isMember := w.facts.Codes[t.Name]; isMember {
		return 0, !isUnexplained(code)
	}
	count, _ = t.Shape.Elements()
	return count, !w.facts.Incomplete
}

// isUnexplained reports whether these are codes of which no scheme says what they stand for.
func isUnexplained(code model.Code) bool { return code.Packed && code.Weight == "" }

// role says what t is to a quantised weight, or returns "".
func (w Weights) role(t *tensor.Tensor) string {
	code, isMember := w.facts.Codes[t.Name]
	switch values := w.values[t.Name]; {
	case !isMember:
		return ""
	case isUnexplained(code):
		return "codes"
	case values == nil:
		return "companion"
	case values.Err != nil || slices.Equal(values.Shape, t.Shape):
		return "codes"
	default:
		return "codes of " + values.Shape.String()
	}
}
