package quant

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// findEach returns the tensors whose names are stem and one of these endings, with nil for those that are missing.
func (c *checkpoint) findEach(stem string, endings ...string) (found []*tensor.Tensor) {
	for _, ending := range endings {
		found = append(found, c.find(stem+ending))
	}
	return found
}

// refuseStrays fails for a tensor with one of the endings if the tensor that it belongs to, whose name ends
// in owner instead, is missing.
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

// shaped is [checkpoint.need] for a tensor that must have exactly this shape. The number of elements
// would not show that it is transposed.
func (c *checkpoint) shaped(name string, shape tensor.Shape, types ...tensor.DType) *array.Array {
	a := c.need(name, types...)
	if !slices.Equal(a.Shape, shape) {
		return a.WithErr(fault.Malformed("%.200q has the shape %v, where the codes and the settings call for %v",
			name, a.Shape, shape))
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

// oriented returns the [out, in] matrix of a module as the dense model has it. GPT-2's Conv1D modules keep their
// weight as [in, out], but quantisers store it like any other, and only the config tells which kind a module is.
func (c *checkpoint) oriented(module string, matrix *array.Array) *array.Array {
	if !arch.MayBeConv1D(module) {
		return matrix
	}
	switch isConv1D, isKnown := c.usesConv1D(); {
	case !isKnown:
		return matrix.WithErr(fault.Unsupported(
			"cannot tell whether the model_type %.100s keeps this weight transposed, as GPT-2 does",
			c.config.Text("model_type")))
	case isConv1D:
		return array.Transpose(matrix)
	}
	return matrix
}

func (c *checkpoint) findConv1D() (uses, isKnown bool) {
	// Image models have no config, and use some of the names for linear modules. Only GPT-2's kind has c_attn.
	if c.config == nil && !c.hasName(func(name string) bool { return strings.Contains(name, "c_attn") }) {
		return false, true
	}
	return arch.UsesConv1D(c.config)
}
