package values

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/content"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/profile"
)

func planQuantGroup(t *tensor.Tensor) (opener, error) {
	data, scales, err := findDataAndScales(t)
	if err != nil {
		return nil, err
	}
	q, err := profile.ReadQuantGroup(t)
	if err == nil {
		err = q.Check(t.Shape, data.DType, scales.DType)
	}
	if err != nil {
		return nil, fault.Malformed("%v", err)
	}
	if !isFloat(scales.DType) {
		return nil, fault.Malformed("scales must be floats, not %.80q", scales.DType)
	}
	split := splitAt(t.Shape, q.Axis)
	count, _ := scales.Shape.Elements()
	if q.Size > 0 {
		count = split.elements() / q.Size
	}
	// Only an int8 word has a sign. Fields of wider words are unsigned, as in AWQ's and GPTQ's int32.
	signed := data.DType == tensor.Int8 && q.Bits == 8
	codes, codesErr := planCodes(q, data, split.elements(), signed)
	factors, scalesErr := planCounted(scales, count)
	zeros, zerosErr := planZeros(t, q, count, signed)
	groups, orderErr := findGrouping(t, q, count)
	return openScaled(groups, codes, zeros, factors, &groups32), cmp.Or(codesErr, scalesErr, zerosErr, orderErr)
}

func isFloat(dtype tensor.DType) bool {
	return strings.HasPrefix(string(dtype), "float") || dtype == tensor.BFloat16
}

func planCounted(part *tensor.Part, count int64) (opener, error) {
	open, err := planFloat32(part)
	return open, cmp.Or(err, holds(part, count))
}

// findGrouping returns how count scales belong to the elements, if all readings of the layout agree.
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
				"with group_size 0, the layout %s leaves open whether the %d scales of shape %v run along axis %d or across it; read the parts themselves",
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
	return grouping{}, openOrder(t, q.Axis)
}

func planZeros(t *tensor.Tensor, q profile.QuantGroup, count int64, signed bool) (opener, error) {
	zeros, err := find(t, "zeros")
	switch {
	case q.Zeros == "" && err == nil:
		return nil, fault.Malformed(`it has the part "zeros", which its zero_point does not use`)
	case q.Zeros == "":
		return constant(q.ImpliedZero).open, nil
	case err != nil:
		return nil, err
	case q.Zeros == profile.ZerosPlain:
		return planCounted(zeros, count)
	}
	return planCodes(q, zeros, count, signed)
}

// planCodes reads a part's bytes as count codes, packed in words.
func planCodes(q profile.QuantGroup, part *tensor.Part, count int64, signed bool) (opener, error) {
	word := tensor.Block{Elements: q.PerWord, Bytes: q.PerWord * q.Bits / 8}
	if count%word.Elements != 0 || count/word.Elements*word.Bytes != part.Size {
		return nil, fault.Malformed("the part %q has %d bytes, which are not %d codes of %d bits in words of %d",
			part.Name, part.Size, count, q.Bits, q.PerWord)
	}
	codes := *part
	codes.Shape = tensor.Shape{count}
	codes.DType = map[int64]tensor.DType{2: tensor.Uint2, 4: tensor.Uint4, 8: tensor.Uint8}[q.Bits]
	if signed {
		codes.DType = tensor.Int8
	}
	convert := numeric.Float32(codes.DType)
	if q.MSBFirst && q.PerWord > 1 {
		convert = reversed(convert, int(q.PerWord))
	}
	return func(store *content.Store) (Reader[float32], error) {
		data, err := store.Open(part)
		if err != nil {
			return nil, err
		}
		return &partReader[float32]{data, &codes, word, convert}, nil
	}, nil
}

// reversed turns a converter that starts at each word's low bits into one that starts at its high bits.
func reversed(convert func([]float32, []byte), perWord int) func([]float32, []byte) {
	return func(dst []float32, src []byte) {
		convert(dst, src)
		for start := 0; start < len(dst); start += perWord {
			slices.Reverse(dst[start : start+perWord])
		}
	}
}
