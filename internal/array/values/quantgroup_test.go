package values

import (
	"fmt"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

// groupedTensor has random codes and scales of 0.5, in groups along axis 1.
func groupedTensor(shape tensor.Shape, bits, word, size uint64) *tensor.Tensor {
	count, _ := shape.Elements()
	return &tensor.Tensor{
		Layout: "quant_group", Shape: shape,
		Attributes: map[string]any{
			"bits": bits, "axis": uint64(1), "group_size": size, "scale_form": "f32_factors",
			"packing":    map[string]any{"word": fmt.Sprint("u", word), "order": "lsb_first", "per_word": word / bits},
			"zero_point": map[string]any{"form": "none"},
		},
		Parts: []tensor.Part{
			scaledPart("data", tensor.DType(fmt.Sprint("uint", word)), fixture.Random(1, int(count)*int(bits)/8)),
			scaledPart("scales", tensor.Float32, slices.Repeat([]float32{0.5}, int(count)/max(int(size), 1))),
		},
	}
}

func TestQuantGroupUnpacksEveryPacking(t *testing.T) {
	const groups, size = 32 * 100, 6
	for _, bits := range []int{2, 4, 8} {
		for _, word := range []int{8, 16, 32, 64} {
			for _, order := range []string{"lsb_first", "msb_first"} {
				code := func(data []byte, i int) float32 {
					shift := i * bits % word
					if order == "msb_first" {
						shift = word - bits - shift
					}
					at := i*bits/word*word + shift
					return float32(int(data[at/8]) >> (at % 8) % (1 << bits))
				}
				of := groupedTensor(tensor.Shape{32, 100 * size}, uint64(bits), uint64(word), size)
				of.Attributes["packing"].(map[string]any)["order"] = order
				of.Attributes["zero_point"] = map[string]any{"form": "tensor", "packing": "same_as_data"}
				data, zeros := fixture.Random(1, groups*size*bits/8), fixture.Random(2, groups*bits/8)
				of.Parts = append(of.Parts, scaledPart("zeros", of.Parts[0].DType, zeros))
				for i, got := range readScaled(t, uncached(), of) {
					if want := (code(data, i) - code(zeros, i/size)) / 2; got != want {
						t.Fatalf("%d bits in u%d, %s: element %d is %v, want %v", bits, word, order, i, got, want)
					}
				}
			}
		}
	}
}

func TestEmptyScaledTensorsOpen(t *testing.T) {
	for _, shape := range []tensor.Shape{{0, 32, 4}, {3, 0}} {
		for _, of := range []*tensor.Tensor{mxTensor(shape), groupedTensor(shape, 4, 8, 0), channelTensor(shape, 1)} {
			if err := mustOpenScaled(t, uncached(), of).Read(nil, 0); err != nil {
				t.Errorf("%s %v: %v", of.Layout, shape, err)
			}
		}
	}
}

func TestQuantGroupRefusals(t *testing.T) {
	perChannel := func(axis uint64, scales int) func(*tensor.Tensor) {
		return func(of *tensor.Tensor) {
			of.Attributes["group_size"], of.Attributes["axis"] = uint64(0), axis
			of.Parts[1] = scaledPart("scales", tensor.Float32, make([]float32, scales))
		}
	}
	valid := func() *tensor.Tensor { return groupedTensor(tensor.Shape{16, 16}, 4, 32, 8) }
	checkScaledRefusals(t, valid, []scaledRefusal{
		{"order of the scales", tensor.ErrUnsupported, func(of *tensor.Tensor) { of.Attributes["axis"] = uint64(0) }},
		{"order of the scales", tensor.ErrUnsupported, perChannel(0, 256)},
		{"or across it", tensor.ErrUnsupported, perChannel(1, 16)},
		{"one for each channel", tensor.ErrMalformed, perChannel(1, 5)},
		{"do not divide", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["group_size"] = uint64(5) }},
		{"do not fill", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Attributes["bits"] = uint64(3) }},
		{"words of uint32", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[0].DType = tensor.Float32 }},
		{"must be floats", tensor.ErrMalformed, func(of *tensor.Tensor) { of.Parts[1].DType = tensor.Uint32 }},
		{"does not use", tensor.ErrMalformed, func(of *tensor.Tensor) {
			of.Parts = append(of.Parts, tensor.Part{Name: "zeros"})
		}},
		{`needs the part "zeros"`, tensor.ErrMalformed, func(of *tensor.Tensor) {
			of.Attributes["zero_point"] = map[string]any{"form": "tensor", "packing": "plain"}
		}},
	})
}
