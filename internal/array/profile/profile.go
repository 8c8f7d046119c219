// Package profile reads the attributes of zTensor 2's quantised layouts, for the
// parser that shapes their parts and for the code that computes their values.
package profile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
)

const scaleExponent = "e8m0_exponent"

var errExponents = errors.New("scales must be f8_e8m0")

// attributeReader reads the attributes that a layout defines, and keeps the first error.
type attributeReader struct{ err error }

// number returns an integer attribute. If that is missing or out of range, it records the error and returns low.
func (s *attributeReader) number(from map[string]any, key string, low, high int64) int64 {
	value, ok := from[key].(uint64)
	if !ok || value > math.MaxInt64 || int64(value) < low || int64(value) > high {
		s.err = cmp.Or(s.err, fmt.Errorf("attribute %q is missing or out of range", key))
		return low
	}
	return int64(value)
}

func (s *attributeReader) choice(from map[string]any, key string, choices ...string) string {
	value, _ := from[key].(string)
	if !slices.Contains(choices, value) {
		s.err = cmp.Or(s.err, fmt.Errorf("attribute %q must be one of %q", key, choices))
	}
	return value
}

// ReadGGUF returns the block that a gguf.<type>/1 tensor declares.
func ReadGGUF(t *tensor.Tensor) (tensor.Block, error) {
	var s attributeReader
	block := tensor.Block{
		Elements: s.number(t.Attributes, "elems_per_block", 1, math.MaxInt64),
		Bytes:    s.number(t.Attributes, "block_bytes", 1, math.MaxInt64),
	}
	return block, s.err
}

// MX holds the attributes of a zt.mx/1 tensor.
type MX struct{ Axis, Size int64 }

var mxElements = []tensor.DType{tensor.Float4E2M1FN, tensor.Float8E4M3FN, tensor.Float8E5M2, tensor.Int8}

// ReadMX checks the attributes against the tensor's shape and the types of its parts.
func ReadMX(t *tensor.Tensor, data, scales tensor.DType) (MX, error) {
	var s attributeReader
	mx := MX{Axis: int64(len(t.Shape) - 1), Size: s.number(t.Attributes, "block_size", 2, math.MaxInt64)}
	if _, given := t.Attributes["scale_form"]; given { // the first edition of the profile lacks this attribute
		s.choice(t.Attributes, "scale_form", scaleExponent)
	}
	if _, given := t.Attributes["axis"]; given {
		mx.Axis = s.number(t.Attributes, "axis", 0, mx.Axis)
	}
	switch {
	case s.err != nil:
		return mx, s.err
	case mx.Axis < 0 || t.Shape[mx.Axis]%mx.Size != 0:
		return mx, fmt.Errorf("blocks of %d do not divide shape %s", mx.Size, t.Shape)
	case !slices.Contains(mxElements, data):
		return mx, fmt.Errorf("data must be one of %s", mxElements)
	case scales != tensor.Float8E8M0FNU:
		return mx, errExponents
	}
	return mx, nil
}

// How the part "zeros" of a zt.quant_group/1 tensor is packed.
const (
	ZerosPlain  = "plain"
	ZerosPacked = "same_as_data"
)

// QuantGroup holds the attributes of a zt.quant_group/1 tensor.
type QuantGroup struct {
	Axis, Size    int64 // Size is 0 for "per channel"
	Bits, PerWord int64
	MSBFirst      bool
	Zeros         string // ZerosPlain, ZerosPacked, or "" if there is no such part
	ImpliedZero   int64

	word      tensor.DType
	scaleForm string
}

var words = map[string]tensor.DType{
	"u8": tensor.Uint8, "u16": tensor.Uint16, "u32": tensor.Uint32, "u64": tensor.Uint64,
}

// ReadQuantGroup checks the attributes against each other and the tensor's rank.
func ReadQuantGroup(t *tensor.Tensor) (q QuantGroup, err error) {
	var s attributeReader
	q.Bits = s.number(t.Attributes, "bits", 2, 8)
	q.Axis = s.number(t.Attributes, "axis", 0, int64(len(t.Shape)-1))
	q.Size = s.number(t.Attributes, "group_size", 0, math.MaxInt64)
	q.scaleForm = s.choice(t.Attributes, "scale_form", "f32_factors", "f16_factors", scaleExponent)

	packing, _ := t.Attributes["packing"].(map[string]any)
	q.word = words[s.choice(packing, "word", "u8", "u16", "u32", "u64")]
	q.PerWord = s.number(packing, "per_word", 1, 32)
	q.MSBFirst = s.choice(packing, "order", "lsb_first", "msb_first") == "msb_first"

	zero, _ := t.Attributes["zero_point"].(map[string]any)
	switch s.choice(zero, "form", "none", "implied", "tensor") {
	case "implied":
		var negative bool
		q.ImpliedZero, negative = zero["value"].(int64)
		if !negative {
			q.ImpliedZero = s.number(zero, "value", 0, math.MaxInt64)
		}
	case "tensor":
		q.Zeros = s.choice(zero, "packing", ZerosPlain, ZerosPacked)
	}
	if word, _ := q.word.Block(); s.err == nil && q.Bits*q.PerWord != 8*word.Bytes {
		return q, fmt.Errorf("%d codes of %d bits do not fill a %s", q.PerWord, q.Bits, q.word)
	}
	return q, s.err
}

// Check returns why the tensor's shape or the types of its parts break the layout, or nil.
func (q QuantGroup) Check(shape tensor.Shape, data, scales tensor.DType) error {
	switch {
	case data != q.word && "u"+data != q.word:
		return fmt.Errorf("data must be words of %s, signed or not", q.word)
	case q.scaleForm == scaleExponent && scales != tensor.Float8E8M0FNU:
		return errExponents
	case q.Size > 0 && shape[q.Axis]%q.Size != 0:
		return fmt.Errorf("groups of %d do not divide shape %s", q.Size, shape)
	}
	return nil
}
