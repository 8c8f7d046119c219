package gguf

import (
	"maps"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
)

// FactorName returns the name of the tensor by which llama.cpp multiplies a weight, or "" if it is no weight's name.
func FactorName(weight string) string {
	if module, isWeight := strings.CutSuffix(weight, ".weight"); isWeight {
		return module + ".scale"
	}
	return ""
}

// Annotate marks the tensors whose stored elements are not their weights: those that have a factor in
// another tensor, and those that are rotated. It also takes the copies of a GGUF in other formats.
func Annotate(m *tensor.Model) {
	LinkFactors(m)
	markRotated(m)
}

// LinkFactors gives each weight that takes a factor the one that stands beside it, if there is one.
func LinkFactors(m *tensor.Model) {
	weights := map[string]*tensor.Tensor{} // by the name of the factor that each would have
	for i := range m.Tensors {
		t := &m.Tensors[i]
		// Outside a GGUF, float8 beside NAME.scale is DeepSeek's block FP8.
		isGGUFs := m.Format == Format || t.DType == "nvfp4" || values.HasFactor(t)
		if isGGUFs && values.TakesFactor(t.DType) && t.Layout == tensor.Dense && FactorName(t.Name) != "" {
			weights[FactorName(t.Name)] = t
		}
	}
	for i := 0; len(weights) > 0 && i < len(m.Tensors); i++ {
		factor := &m.Tensors[i]
		if weight := weights[factor.Name]; weight != nil && factor.Layout == tensor.Dense {
			weight.Factor = &factor.Parts[0]
			setAttribute(weight, values.ScaledBy, factor.Name)
		}
	}
}

// rotationPrefix starts the keys with which PrismML's fork of llama.cpp declares rotated weights.
const rotationPrefix = "prism.hadamard."

// markRotated marks the weights that the metadata lists as rotated. If the list does not fit the
// tensors, any matrix may be.
func markRotated(m *tensor.Model) {
	isDeclared := false
	for key := range m.Metadata {
		isDeclared = isDeclared || strings.HasPrefix(key, rotationPrefix)
	}
	if !isDeclared {
		return
	}
	listed := map[string]bool{}
	for _, key := range []string{"weight_names", "inverse_weight_names"} {
		names, _ := m.Metadata[rotationPrefix+key].([]string)
		for _, name := range names {
			listed[name] = true
		}
	}
	found := 0
	for i := range m.Tensors {
		if listed[m.Tensors[i].Name] {
			found++
		}
	}
	isListComplete := found > 0 && found == len(listed) // else tensors may have been renamed
	if m.Metadata[rotationPrefix+"tied_output"] == any(true) {
		listed["token_embd.weight"] = true
	}
	for i := range m.Tensors {
		if t := &m.Tensors[i]; listed[t.Name] || !isListComplete && len(t.Shape) >= 2 {
			setAttribute(t, values.Rotation, "hadamard")
		}
	}
}

// setAttribute copies the map first, as tensors may share one.
func setAttribute(t *tensor.Tensor, key string, value any) {
	attributes := map[string]any{}
	maps.Copy(attributes, t.Attributes)
	attributes[key] = value
	t.Attributes = attributes
}
