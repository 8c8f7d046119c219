package values

import (
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func channelTensor(shape tensor.Shape, axis int64) *tensor.Tensor {
	count, _ := shape.Elements()
	return &tensor.Tensor{
		Layout: "per_channel_affine", Shape: shape, Attributes: map[string]any{"axis": axis},
		Parts: []tensor.Part{
			scaledPart("data", tensor.Int8, fixture.Random(1, int(count))),
			scaledPart("scales", tensor.Float64, slices.Repeat([]float64{0.1}, int(shape[axis]))),
			scaledPart("zero_points", tensor.Int64, make([]int64, shape[axis])),
		},
	}
}

func TestPerChannelAffineRefusals(t *testing.T) {
	checkScaledRefusals(t, func() *tensor.Tensor { return channelTensor(tensor.Shape{3, 5}, 0) }, []scaledRefusal{
		{"must hold 5", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["axis"] = int64(1) }},
		{"axis", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["axis"] = int64(2) }},
		{"must be floats", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[1].DType = tensor.Int64 }},
	})
}

func TestPerTensorAffineRefusals(t *testing.T) {
	sound := func() *tensor.Tensor {
		return &tensor.Tensor{
			Layout:     "per_tensor_affine",
			Shape:      tensor.Shape{2},
			Attributes: map[string]any{"scale": 0.1, "zero_point": int64(1)},
			Parts:      []tensor.Part{scaledPart("data", tensor.Int32, []int32{1, 2})},
		}
	}
	checkScaledRefusals(t, sound, []scaledRefusal{
		{"32-bit", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["zero_point"] = int64(1 << 31) }},
		{"must be one of", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[0].DType = tensor.Float32 }},
	})
}
