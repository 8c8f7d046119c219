package npy

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
)

// The prefixes of the dtype names in NumPy and ml_dtypes. They exclude GGUF's block types.
var families = []string{"bool", "int", "uint", "float", "bfloat", "complex"}

// ParseName reads a dtype's name, such as "bfloat16", and reports whether it knows the width.
// ml_dtypes stores each element of a sub-byte type in a whole byte: see [Type.Pack].
func ParseName(name string) (Type, bool) {
	block, known := tensor.DType(name).Block()
	switch {
	case known && slices.ContainsFunc(families, func(family string) bool { return strings.HasPrefix(name, family) }):
		return Type{DType: tensor.DType(name), Width: max(block.Bytes/block.Elements, 1)}, true
	case strings.HasPrefix(name, "float8_"):
		return Type{DType: tensor.Unknown(name), Width: 1}, true
	}
	return Type{DType: tensor.Unknown(name)}, false
}

// Pack returns the step that packs count one-byte elements of a sub-byte type, or nil for any other type.
func (t Type) Pack(count int64) tensor.Step {
	if block, _ := t.DType.Block(); block.Elements > 1 && count > 0 {
		return codec.Pack(count, 8*block.Bytes/block.Elements)
	}
	return nil
}
