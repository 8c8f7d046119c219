package values

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// PyTorch's schemes differ in where they round. Each follows its Tensor.dequantize on x86-64.

var affineTypes = []tensor.DType{tensor.Int8, tensor.Uint8, tensor.Int32, tensor.Uint4, tensor.Uint2}

func affineCodes(t *tensor.Tensor) *array.Array {
	data := findPart(t, "data")
	if data.Err == nil && !slices.Contains(affineTypes, data.DType) {
		return array.Failed(fault.Malformed("quantised data must be one of %s, not %.80q", affineTypes, data.DType))
	}
	return counted(data, product(t.Shape))
}

func perTensorAffine(t *tensor.Tensor) *array.Array {
	codes := affineCodes(t)
	scale, hasScale := t.Attributes["scale"].(float64)
	zero, hasZero := integer(t.Attributes["zero_point"])
	if !hasScale || !hasZero || zero != int64(int32(zero)) {
		return codes.WithErr(fault.Malformed(`it needs a float "scale" and a 32-bit "zero_point"`))
	}
	if codes.DType == tensor.Int32 {
		codes, zero = subtractInt32(codes, int32(zero)), 0
	}
	return scaled(t.Shape, oneGroup, codes, constant(float32(zero), 1), constant(float32(scale), 1), tensor.Float32)
}

// subtractInt32 subtracts before it rounds, and wraps around as PyTorch does.
func subtractInt32(codes *array.Array, zero int32) *array.Array {
	word := tensor.Block{Elements: 1, Bytes: 4}
	return array.Convert(fmt.Sprint("less", zero), codes, word, func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = float32(int32(binary.LittleEndian.Uint32(src[4*i:])) - zero)
		}
	})
}

func perChannelAffine(t *tensor.Tensor) *array.Array {
	scales, zeros := findPart(t, "scales"), findPart(t, "zero_points")
	axis, hasAxis := integer(t.Attributes["axis"])
	if !hasAxis || axis < 0 || axis >= int64(len(t.Shape)) {
		return array.Failed(fault.Malformed(`attribute "axis" is missing or out of range`))
	}
	precision := tensor.Float32
	if scales.DType == tensor.Float64 && !IsFloat(zeros.DType) {
		precision = tensor.Float64
	}
	if err := cmp.Or(scales.Err, zeros.Err, checkScales(scales)); err != nil {
		return array.Failed(err)
	}
	groups, channels := splitAt(t.Shape, axis).byChannel(), t.Shape[axis]
	return scaled(t.Shape, groups, affineCodes(t), counted(zeros, channels), counted(scales, channels), precision)
}

// integer returns an attribute that is an int64 or a uint64, since a .zt file turns PyTorch's signed ones unsigned.
func integer(attribute any) (int64, bool) {
	if n, unsigned := attribute.(uint64); unsigned {
		return int64(n), n <= math.MaxInt64
	}
	n, signed := attribute.(int64)
	return n, signed
}
