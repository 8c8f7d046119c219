package values

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

// PyTorch's schemes differ in where they round. Each follows its Tensor.dequantize on x86-64.

var affineCodes = []tensor.DType{tensor.Int8, tensor.Uint8, tensor.Int32, tensor.Uint4, tensor.Uint2}

func planAffineCodes(t *tensor.Tensor, data *tensor.Part) (opener, error) {
	if !slices.Contains(affineCodes, data.DType) {
		return nil, fault.Malformed("quantised data must be one of %s, not %.80q", affineCodes, data.DType)
	}
	elements, _ := t.Shape.Elements()
	return planCounted(data, elements)
}

func planPerTensorAffine(t *tensor.Tensor) (opener, error) {
	data, err := find(t, "data")
	if err != nil {
		return nil, err
	}
	scale, hasScale := t.Attributes["scale"].(float64)
	zero, hasZero := integer(t.Attributes["zero_point"])
	if !hasScale || !hasZero || zero != int64(int32(zero)) {
		return nil, fault.Malformed(`it needs a float "scale" and a 32-bit "zero_point"`)
	}
	codes, err := planAffineCodes(t, data)
	zeros := constant(zero)
	if err == nil && data.DType == tensor.Int32 {
		zeros = 0
		codes, err = planPart(data, int32sLess(int32(zero)), "real numbers")
	}
	return openScaled(oneGroup, codes, zeros.open, constant(scale).open, &groups32), err
}

// int32sLess subtracts before it rounds, and wraps around as PyTorch does.
func int32sLess(zero int32) func([]float32, []byte) {
	return func(dst []float32, src []byte) {
		for i := range dst {
			dst[i] = float32(int32(binary.LittleEndian.Uint32(src[4*i:])) - zero)
		}
	}
}

func planPerChannelAffine(t *tensor.Tensor) (opener, error) {
	data, scales, err := findDataAndScales(t)
	zeroPoints, zerosErr := find(t, "zero_points")
	if err := cmp.Or(err, zerosErr); err != nil {
		return nil, err
	}
	axis, hasAxis := integer(t.Attributes["axis"])
	if !hasAxis || axis < 0 || axis >= int64(len(t.Shape)) {
		return nil, fault.Malformed(`attribute "axis" is missing or out of range`)
	}
	if !isFloat(scales.DType) {
		return nil, fault.Malformed("scales must be floats, not %.80q", scales.DType)
	}
	codes, codesErr := planAffineCodes(t, data)
	zeros, zerosErr := planCounted(zeroPoints, t.Shape[axis])
	narrow, scalesErr := planCounted(scales, t.Shape[axis])
	if err := cmp.Or(codesErr, zerosErr, scalesErr); err != nil {
		return nil, err
	}
	channels := splitAt(t.Shape, axis).byChannel()
	if isFloat(zeroPoints.DType) || scales.DType != tensor.Float64 {
		return openScaled(channels, codes, zeros, narrow, &groups32), nil
	}
	wide, err := planFloat64(scales)
	return openScaled(channels, codes, zeros, wide, &groups64), err
}

// integer takes either kind, as a .zt gives back as unsigned what PyTorch gave as signed.
func integer(attribute any) (int64, bool) {
	if n, unsigned := attribute.(uint64); unsigned {
		return int64(n), n <= math.MaxInt64
	}
	n, signed := attribute.(int64)
	return n, signed
}
