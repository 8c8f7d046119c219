package values

import (
	"math"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func mxTensor(shape tensor.Shape) *tensor.Tensor {
	count, _ := shape.Elements()
	return &tensor.Tensor{
		Layout: "mx", Shape: shape,
		Attributes: map[string]any{"block_size": uint64(32), "axis": uint64(1)},
		Parts: []tensor.Part{
			scaledPart("data", tensor.Float4E2M1FN, fixture.Random(1, int(count/2))),
			scaledPart("scales", tensor.Float8E8M0FNU, slices.Repeat([]byte{127}, int(count/32))),
		},
	}
}

func TestMXScaleFFMakesItsWholeBlockNaN(t *testing.T) {
	of := mxTensor(tensor.Shape{1, 96, 1})
	of.Parts[1] = scaledPart("scales", tensor.Float8E8M0FNU, []byte{254, 255, 0})
	for i, value := range readScaled(t, uncached(), of) {
		if math.IsNaN(float64(value)) != (i/32 == 1) {
			t.Errorf("element %d is %v", i, value)
		}
	}
}

func TestMXRefusals(t *testing.T) {
	checkScaledRefusals(t, func() *tensor.Tensor { return mxTensor(tensor.Shape{32, 64}) }, []scaledRefusal{
		{"order of the scales", tensor.ErrUnsupported, func(of *tensor.Tensor) { of.Attributes["axis"] = uint64(0) }},
		{"do not divide", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["block_size"] = uint64(48) }},
		{"axis", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Shape = nil }},
		{"data must be", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[0].DType = tensor.Uint4 }},
		{"f8_e8m0", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[1].DType = tensor.Uint8 }},
	})
}
