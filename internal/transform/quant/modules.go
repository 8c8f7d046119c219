package quant

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
)

// findEach returns the tensors whose names are stem and one of these endings, with nil for those that are missing.
func (c *checkpoint) findEach(stem string, endings ...string) (found []*tensor.Tensor) {
	for _, ending := range endings {
		found = append(found, c.find(stem+ending))
	}
	return found
}

// refuseStrays fails if a tensor has one of the endings, but none has its stem and the ending of its owner.
func (c *checkpoint) refuseStrays(owner string, endings ...string) error {
	for _, ending := range endings {
		for stem, t := range c.ending(ending) {
			if c.find(stem+owner) == nil {
				return fault.Malformed("the checkpoint has %.200q but lacks %.200q", t.Name, stem+owner)
			}
		}
	}
	return nil
}

// shaped is [checkpoint.need] for a tensor that must have this very shape: one with as many elements may be transposed.
func (c *checkpoint) shaped(name string, shape tensor.Shape, types ...tensor.DType) *array.Array {
	a := c.need(name, types...)
	if !slices.Equal(a.Shape, shape) {
		return a.WithErr(fault.Malformed("%.200q has the shape %v, where the codes and the settings call for %v", name, a.Shape, shape))
	}
	return a
}

// matrix is [checkpoint.need] for a tensor of two axes, neither of them empty.
func (c *checkpoint) matrix(name string, types ...tensor.DType) *array.Array {
	a := c.need(name, types...)
	if len(a.Shape) != 2 || a.Size == 0 {
		return a.WithErr(fault.Malformed("%.200q has the shape %v, and so is no matrix", name, a.Shape))
	}
	return a
}

var scaleTypes = []tensor.DType{tensor.Float16, tensor.BFloat16, tensor.Float32}

// groupsIn counts the groups in a row. The last may be short, and a size of -1 is the whole row.
func groupsIn(columns, size int64) int64 {
	if size < 1 {
		return 1
	}
	return (columns-1)/size + 1
}

func lastName(module string) string { return module[strings.LastIndexByte(module, '.')+1:] }

// GPT-2's Conv1D modules keep their weight as [in, out], and quantisers store it as [out, in] like any other.
// Nothing in the checkpoint says so, and other models give the same names to ordinary linear modules.
var (
	conv1DNames = []string{"c_attn", "q_attn", "c_proj", "c_fc", "c_fc2"}
	hasConv1D   = map[string]bool{
		"gpt2": true, "openai-gpt": true, "imagegpt": true, "decision_transformer": true, "clvp_decoder": true,
		"gpt_bigcode": false, "gpt_neo": false, "idefics": false, "starcoder2": false, "qwen": false, "exaone": false,
	}
)

// oriented turns the [out, in] matrix of a module as the dense model has it.
func (c *checkpoint) oriented(module string, matrix *array.Array) *array.Array {
	if !slices.Contains(conv1DNames, lastName(module)) {
		return matrix
	}
	// Image models have these names in linear modules, and no config. Every model with Conv1D has c_attn.
	if c.config == nil && !c.hasName(func(name string) bool { return strings.Contains(name, "c_attn") }) {
		return matrix
	}
	places := []*config.Object{c.config}
	for _, key := range append(c.config.Parts(), "decoder") {
		places = append(places, c.config.Object(key))
	}
	for _, place := range places {
		if isConv1D, isKnown := hasConv1D[place.String("model_type")]; isConv1D {
			return array.Transpose(matrix)
		} else if isKnown {
			return matrix
		}
	}
	return matrix.WithErr(fault.Unsupported("cannot tell whether the model_type %.100s keeps this weight transposed, as GPT-2 does", c.config.Text("model_type")))
}
