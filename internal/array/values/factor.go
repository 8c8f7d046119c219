package values

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// The attributes of a dense tensor whose stored elements are not yet the values of its weight.
const (
	// ScaledBy names the stored tensor that the elements must be multiplied by. [tensor.Tensor.Factor] has its bytes.
	ScaledBy = "scaled_by"
	// Rotation names the transform that the weight went through before it was stored. It is not undone.
	Rotation = "rotation"
)

// TakesFactor reports whether a GGUF may keep a factor for weights of this type in a tensor of its own.
func TakesFactor(dtype tensor.DType) bool { return dtype == "nvfp4" || dtype == tensor.Float8E4M3FN }

// HasFactor reports whether a tensor's values are its stored elements times another tensor.
func HasFactor(t *tensor.Tensor) bool {
	return t.Attributes[ScaledBy] != nil && t.Layout == tensor.Dense && TakesFactor(t.DType)
}

// IsRotated reports whether a weight is stored in another basis, which leaves it without values.
func IsRotated(t *tensor.Tensor) bool { return t.Attributes[Rotation] == any("hadamard") }

// IsLiteral reports whether a tensor's values are just the elements of its one part, so that its bytes may stand for
// them.
func IsLiteral(t *tensor.Tensor) bool {
	return t.Layout == tensor.Dense && !HasFactor(t) && !IsRotated(t)
}

var errRotated = fault.Unsupported("it is stored after a Hadamard rotation, which tensorfs does not undo")

// timesFactor multiplies a weight by one number, or each of its stacked experts by its own.
func timesFactor(t *tensor.Tensor) *array.Array {
	if t.Factor == nil {
		return array.Failed(fault.Malformed("its values need the factor %.200q, which is missing",
			t.Attributes[ScaledBy]))
	}
	codes, factor := array.Of(&t.Parts[0]), array.Of(t.Factor)
	count := factor.Elements()
	isPerExpert := len(t.Shape) == 3 && count == t.Shape[0]
	switch {
	case codes.Size == 0:
		return array.Cast(codes, tensor.Float32)
	case count != 1 && !isPerExpert && factor.Err == nil:
		return array.Failed(fault.Malformed(
			"its factor %.200q has the shape %v, and so is neither one value nor one for each expert",
			t.Attributes[ScaledBy], factor.Shape))
	}
	count = max(count, 1)
	rows := array.As(codes, codes.DType, tensor.Shape{count, codes.Elements() / count})
	return array.As(Tiles{Codes: rows, Rows: 1, Scales: factor}.Values(), tensor.Float32, t.Shape)
}
