// Package values turns a tensor of any layout into the dense array of numbers that it stands for:
// quantised ones dequantised, sparse ones made dense.
//
// It reads no data and trusts no attribute or shape. Where a header breaks its layout's rules,
// or the layout leaves the values open, the array has an Err.
package values

import (
	"errors"
	"slices"
	"strings"
	"unsafe"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric/ggml"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// quantised has the layouts whose values are codes times scales. They give float32.
var quantised = map[string]func(*tensor.Tensor) *array.Array{
	"mx":                 mx,
	"quant_group":        quantGroup,
	"per_tensor_affine":  perTensorAffine,
	"per_channel_affine": perChannelAffine,
}

// Of returns the values of t. A dense tensor keeps its type.
// A sparse one gets a type that holds its sums exactly.
func Of(t *tensor.Tensor) *array.Array {
	if err := t.Err(); err != nil {
		return array.Failed(err)
	}
	switch block, _ := t.DType.Block(); {
	case t.Layout == tensor.Dense && block.Elements > 1 && t.Attributes["byte_order"] == any("big"):
		return array.Failed(fault.Unsupported(
			"a big-endian GGUF file leaves open the byte order of the scales in its %s blocks", t.DType))
	case IsRotated(t):
		return array.Failed(errRotated)
	case HasFactor(t):
		return timesFactor(t)
	case t.Layout == tensor.Dense:
		return array.Of(&t.Parts[0])
	case IsSparse(t):
		return indexOf(t).dense()
	case quantised[t.Layout] != nil:
		return quantised[t.Layout](t)
	}
	return array.Failed(fault.Unsupported(
		"the layout %.80q does not define how its parts give values; read the parts themselves", t.Layout))
}

// Float32 returns the values of a real-valued tensor as float32.
func Float32(t *tensor.Tensor) *array.Array { return array.Cast(Of(t), tensor.Float32) }

var halves = map[tensor.DType]tensor.DType{tensor.Complex64: tensor.Float32, tensor.Complex128: tensor.Float64}

// Pairs returns a complex array as a real one, whose last axis holds the real and
// the imaginary part. It returns any other array as it is.
func Pairs(a *array.Array) *array.Array {
	if half, isComplex := halves[a.DType]; isComplex {
		return array.As(a, half, append(slices.Clone(a.Shape), 2))
	}
	return a
}

// Check returns why the header shows that t has no real or complex values, or nil.
func Check(t *tensor.Tensor) error { return array.Cast(Pairs(Of(t)), tensor.Float32).Err }

// CheckScan refuses a pass over all of a if its elements are out of all proportion to its stored bytes.
func CheckScan(a *array.Array) error {
	return limit.Expansion(a.StoredBytes(), "values").Check(uint64(a.Elements()))
}

// IsComplex reports whether a tensor's values are not real, and so have no float32 form.
func IsComplex(t *tensor.Tensor) bool {
	name := t.DType.String()
	return strings.Contains(name, "complex") || strings.HasPrefix(name, "<c") // numpy's name for the long ones
}

// HoldsNoNumbers reports whether a tensor is of strings, objects, dates or a type
// that is unknown. That is no damage, but leaves nothing to compute with.
func HoldsNoNumbers(t *tensor.Tensor) bool {
	_, known := t.DType.Block()
	return IsBlank(t) || t.Err() == nil && !known && t.Layout == tensor.Dense
}

// notNumbers matches the names that the formats give to types of strings, objects and links.
var notNumbers = lazy.Regexp(`^(string|object|variant|resource|link|reference|[<>|=]?[OSU]\d*)$`)

// IsBlank reports whether t has an error only because it is strings, objects or a link, or was
// saved without data. A command may skip it with a note; any other error may hide weights.
func IsBlank(t *tensor.Tensor) bool {
	err := t.Err()
	return t.Size() == 0 && errors.Is(err, tensor.ErrUnsupported) &&
		(notNumbers().MatchString(t.DType.String()) || errors.Is(err, fault.ErrNoData))
}

// Dense returns a part as a tensor of its own, under that name. The two share the part.
func Dense(name string, part *tensor.Part) tensor.Tensor {
	shared := unsafe.Slice(part, 1)
	return tensor.Tensor{Name: name, DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: shared}
}

// findPart returns the part of that name, or one with an Err.
func findPart(t *tensor.Tensor, name string) *tensor.Part {
	if i := names.Part(t, name); i >= 0 {
		return &t.Parts[i]
	}
	return &tensor.Part{Name: name, Err: fault.Malformed("a %s tensor needs the part %q", t.Layout, name)}
}

// IsBlocks reports whether a type is one of GGUF's, whose blocks hold codes with their scales.
func IsBlocks(dtype tensor.DType) bool { return ggml.Dequantizer(dtype) != nil }

// IsQuantised reports whether a tensor holds its own codes and scales: as blocks, or in a layout that [Of] knows.
func IsQuantised(t *tensor.Tensor) bool {
	return quantised[t.Layout] != nil || t.Layout == tensor.Dense && IsBlocks(t.DType) || HasFactor(t)
}
