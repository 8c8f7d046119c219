package tensor

import (
	"fmt"
	"math"
	"strings"
)

// DType is an element type, named as numpy and ml_dtypes name it.
type DType string

// The types whose elements fill whole bytes.
const (
	Bool           DType = "bool"
	Int8           DType = "int8"
	Int16          DType = "int16"
	Int32          DType = "int32"
	Int64          DType = "int64"
	Uint8          DType = "uint8"
	Uint16         DType = "uint16"
	Uint32         DType = "uint32"
	Uint64         DType = "uint64"
	Float16        DType = "float16"
	BFloat16       DType = "bfloat16"
	Float32        DType = "float32"
	Float64        DType = "float64"
	Complex64      DType = "complex64"
	Complex128     DType = "complex128"
	Float8E4M3FN   DType = "float8_e4m3fn"
	Float8E4M3FNUZ DType = "float8_e4m3fnuz"
	Float8E5M2     DType = "float8_e5m2"
	Float8E5M2FNUZ DType = "float8_e5m2fnuz"
	Float8E8M0FNU  DType = "float8_e8m0fnu"
)

// The packed types, whose elements share bytes, the first in the lowest bits.
// GGUF's block types have no constants: they are their names in lower case, such as "q4_k".
const (
	Int2         DType = "int2"
	Int4         DType = "int4"
	Uint2        DType = "uint2"
	Uint4        DType = "uint4"
	Float4E2M1FN DType = "float4_e2m1fn"
	Float6E2M3FN DType = "float6_e2m3fn"
	Float6E3M2FN DType = "float6_e3m2fn"
)

// Block is the smallest run of elements that fills whole bytes.
type Block struct{ Elements, Bytes int64 }

var blocks = map[DType]Block{
	Bool: {1, 1},
	Int8: {1, 1}, Int16: {1, 2}, Int32: {1, 4}, Int64: {1, 8},
	Uint8: {1, 1}, Uint16: {1, 2}, Uint32: {1, 4}, Uint64: {1, 8},
	Float16: {1, 2}, BFloat16: {1, 2}, Float32: {1, 4}, Float64: {1, 8},
	Complex64: {1, 8}, Complex128: {1, 16},
	Float8E4M3FN: {1, 1}, Float8E4M3FNUZ: {1, 1},
	Float8E5M2: {1, 1}, Float8E5M2FNUZ: {1, 1}, Float8E8M0FNU: {1, 1},
	Float4E2M1FN: {2, 1}, Float6E2M3FN: {4, 3}, Float6E3M2FN: {4, 3},
	Int2: {4, 1}, Int4: {2, 1}, Uint2: {4, 1}, Uint4: {2, 1},

	"q1_0": {128, 18}, "q2_0": {64, 18}, "q4_0": {32, 18}, "q4_1": {32, 20}, "q5_0": {32, 22}, "q5_1": {32, 24},
	"q8_0": {32, 34}, "q8_1": {32, 36},
	"q2_k": {256, 84}, "q3_k": {256, 110}, "q4_k": {256, 144},
	"q5_k": {256, 176}, "q6_k": {256, 210}, "q8_k": {256, 292},
	"iq1_s": {256, 50}, "iq1_m": {256, 56}, "iq2_xxs": {256, 66}, "iq2_xs": {256, 74}, "iq2_s": {256, 82},
	"iq3_xxs": {256, 98}, "iq3_s": {256, 110}, "iq4_nl": {32, 18}, "iq4_xs": {256, 136},
	"tq1_0": {256, 54}, "tq2_0": {256, 66}, "mxfp4": {32, 17}, "nvfp4": {64, 36},
}

// unknownMark keeps a foreign spelling from ever equalling a known type.
const unknownMark = "?"

// Unknown returns the type that stands for a spelling which a parser does not know.
func Unknown(spelling string) DType { return DType(unknownMark + spelling) }

// ParseDType returns the known type of that name, in any case. Its error matches [ErrUnsupported].
func ParseDType(name string) (DType, error) {
	dtype := DType(strings.ToLower(name))
	if _, known := dtype.Block(); !known {
		return "", fmt.Errorf("%w type %q", ErrUnsupported, name)
	}
	return dtype, nil
}

// String returns the type's name, or the source's spelling of an unknown type.
func (d DType) String() string { return strings.TrimPrefix(string(d), unknownMark) }

// Block returns how the type's elements fill bytes. It reports false for an unknown type.
func (d DType) Block() (Block, bool) {
	block, known := blocks[d]
	return block, known
}

// Size returns the bytes of a dense array of this type, with the last byte padded.
// It reports false for an unknown type, a negative dimension or an overflow.
func (d DType) Size(shape Shape) (int64, bool) {
	block, known := d.Block()
	elements, valid := shape.Elements()
	if !known || !valid {
		return 0, false
	}
	whole, rest := elements/block.Elements, elements%block.Elements
	tail := (rest*block.Bytes + block.Elements - 1) / block.Elements
	if whole > (math.MaxInt64-tail)/block.Bytes {
		return 0, false
	}
	return whole*block.Bytes + tail, true
}
