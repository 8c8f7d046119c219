package values

import (
	"cmp"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/profile"
	"tensorfs/internal/fault"
)

func quantGroup(t *tensor.Tensor) *array.Array {
	data, scales := findPart(t, "data"), findPart(t, "scales")
	q, err := profile.ReadQuantGroup(t)
	if err == nil {
		err = q.Check(t.Shape, data.DType, scales.DType)
	}
	if err := cmp.Or(data.Err, scales.Err, malformed(err), checkScales(scales)); err != nil {
		return array.Failed(err)
	}
	count := product(scales.Shape)
	if q.Size > 0 {
		count = product(t.Shape) / q.Size
	}
	// Only an int8 word has a sign. Fields of wider words are unsigned, as in AWQ's and GPTQ's int32.
	signed := data.DType == tensor.Int8 && q.Bits == 8
	groups, err := findGrouping(t, q, count)
	codes := packedCodes(q, data, product(t.Shape), signed)
	zeros := zeroPoints(findPart(t, "zeros"), q, count, signed)
	factors := counted(scales, count)
	if err := cmp.Or(codes.Err, factors.Err, zeros.Err, err); err != nil {
		return array.Failed(err)
	}
	return scaled(t.Shape, groups, codes, zeros, factors, tensor.Float32)
}

// findGrouping returns how count scales belong to the elements, and fails where the layout's text is ambiguous.
func findGrouping(t *tensor.Tensor, q profile.QuantGroup, count int64) (grouping, error) {
	split, size := splitAt(t.Shape, q.Axis), q.Size
	if split.elements() == 0 {
		return oneGroup, nil
	}
	if size == 0 {
		// The layout's text on "per channel" allows a scale for each element, channel or lane.
		switch lanes := split.outer * split.inner; {
		case count == split.elements():
			size = 1
		case count == lanes && lanes == split.along:
			return grouping{}, fault.Unsupported(
				"with group_size 0, the layout %s leaves open whether the %d scales of shape %v "+
					"run along axis %d or across it; read the parts themselves",
				t.Layout, count, t.Shape, q.Axis)
		case count == lanes:
			size = split.along
		case count == split.along:
			return split.byChannel(), nil
		default:
			return grouping{}, fault.Malformed("%d scales are not one for each channel of shape %v", count, t.Shape)
		}
	}
	switch {
	case split.inner == 1:
		return consecutive(size), nil
	case size == split.along:
		return split.byLane(), nil
	}
	return grouping{}, undefinedOrder(t, q.Axis)
}

func zeroPoints(zeros *tensor.Part, q profile.QuantGroup, count int64, signed bool) *array.Array {
	switch {
	case q.Zeros == "" && zeros.Err == nil:
		return array.Failed(fault.Malformed(`it has the part "zeros", which its zero_point does not use`))
	case q.Zeros == "":
		return constant(float32(q.ImpliedZero), count)
	case q.Zeros == profile.ZerosPlain || zeros.Err != nil:
		return counted(zeros, count)
	}
	return packedCodes(q, zeros, count, signed)
}

// packedCodes reads a part's bytes as count codes, packed in words.
func packedCodes(q profile.QuantGroup, part *tensor.Part, count int64, signed bool) *array.Array {
	word := tensor.Block{Elements: q.PerWord, Bytes: q.PerWord * q.Bits / 8}
	if count%word.Elements != 0 || count/word.Elements*word.Bytes != part.Size {
		return array.Failed(fault.Malformed(
			"the part %q has %d bytes, which are not %d codes of %d bits in words of %d",
			part.Name, part.Size, count, q.Bits, q.PerWord))
	}
	dtype := map[int64]tensor.DType{2: tensor.Uint2, 4: tensor.Uint4, 8: tensor.Uint8}[q.Bits]
	if signed {
		dtype = tensor.Int8
	}
	codes := array.As(array.Of(part), dtype, tensor.Shape{count})
	if !q.MSBFirst {
		return codes
	}
	fromLowBits := numeric.Float32(dtype)
	return array.Convert(fmt.Sprint("msb-first", word), codes, word, func(dst []float32, src []byte) {
		fromLowBits(dst, src)
		for codes := range slices.Chunk(dst, int(q.PerWord)) {
			slices.Reverse(codes)
		}
	})
}
