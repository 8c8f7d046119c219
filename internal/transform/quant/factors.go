package quant

import (
	"fmt"
	"maps"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// ApplyFactors prepares a GGUF for a flag that computes. Each weight whose factor is a tensor of its own becomes
// float32, and that tensor goes, so that nothing can apply it again. Rotated weights refuse the model.
func ApplyFactors(m *model.Model, flag string) (*model.Model, error) {
	companions := map[string]bool{}
	for i := range m.Header().Tensors {
		switch t := &m.Header().Tensors[i]; {
		case values.IsRotated(t):
			return nil, fmt.Errorf("%s: %s needs the values of %.200q: %w", m.Source(), flag, t.Name, values.Of(t).Err)
		case values.HasFactor(t):
			module := strings.TrimSuffix(t.Name, ".weight")
			companions[module+".scale"] = true
			companions[module+".input_scale"] = true // for activations
		}
	}
	if len(companions) == 0 {
		return m, nil
	}
	e := transform.NewEdit(m)
	for i := range m.Header().Tensors {
		switch t := &m.Header().Tensors[i]; {
		case companions[t.Name]:
		case values.HasFactor(t):
			dense := values.Of(t)
			if dense.Err != nil {
				return nil, fmt.Errorf("%s: %s needs the values of %.200q: %w", m.Source(), flag, t.Name, dense.Err)
			}
			e.Compute(t.Name, dense, tensor.Float32, withFactor(m, t)...)
		default:
			e.Keep(t)
		}
	}
	return e.Model()
}

// withFactor returns the tensors that a scaled weight is made from: the weight, without the attribute that
// the result must not inherit, and its factor.
func withFactor(m *model.Model, t *tensor.Tensor) []*tensor.Tensor {
	weight := *t
	weight.Attributes = maps.Clone(t.Attributes)
	delete(weight.Attributes, values.ScaledBy)
	if factor, found := m.Find(strings.TrimSuffix(t.Name, ".weight") + ".scale"); found {
		return []*tensor.Tensor{&weight, factor}
	}
	return []*tensor.Tensor{&weight}
}
