package zt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
)

const (
	partScales    = "scales"
	partZeros     = "zeros"
	scaleExponent = "e8m0_exponent"
)

// settings reads the attributes that a layout defines, and keeps the first fault.
type settings struct{ err error }

// number returns an attribute, or least if it is at fault.
func (s *settings) number(from map[string]any, key string, least, most int64) int64 {
	value, ok := from[key].(uint64)
	if !ok || value > math.MaxInt64 || int64(value) < least || int64(value) > most {
		s.err = cmp.Or(s.err, fmt.Errorf("attribute %q is missing or out of range", key))
		return least
	}
	return int64(value)
}

func (s *settings) choice(from map[string]any, key string, choices ...string) string {
	value, _ := from[key].(string)
	if !slices.Contains(choices, value) {
		s.err = cmp.Or(s.err, fmt.Errorf("attribute %q must be one of %q", key, choices))
	}
	return value
}

// grouped returns the shape of one item for each size elements. That is a vector unless
// the groups run along the last axis, as the layouts define no order for the others.
func grouped(shape tensor.Shape, axis, size int64) (tensor.Shape, error) {
	if last := int64(len(shape) - 1); axis == last && shape[last]%size == 0 {
		return append(slices.Clone(shape[:last]), shape[last]/size), nil
	}
	elements, _ := shape.Elements()
	if elements%size != 0 {
		return nil, fmt.Errorf("%d elements do not fill words of %d", elements, size)
	}
	return tensor.Shape{elements / size}, nil
}

func reshapeGrouped(part *tensor.Part, shape tensor.Shape, axis, size int64) error {
	shape, err := grouped(shape, axis, size)
	if err != nil {
		return err
	}
	return reshape(part, shape...)
}

// layGGUF gives a tensor its block type only where the file agrees with what that type is.
func layGGUF(t *tensor.Tensor, name string) error {
	if err := exactParts(t, partData); err != nil {
		return err
	}
	stored, size := t.Parts[0].DType, t.Parts[0].Size
	makeDense(t, tensor.Unknown(name))
	var s settings
	block := tensor.Block{
		Elements: s.number(t.Attributes, "elems_per_block", 1, math.MaxInt64),
		Bytes:    s.number(t.Attributes, "block_bytes", 1, math.MaxInt64),
	}
	elements, _ := t.Shape.Elements()
	known, isKnown := tensor.DType(name).Block()
	switch {
	case s.err != nil:
		return s.err
	case stored != tensor.Uint8:
		return errors.New("data must be plain u8")
	case elements%block.Elements != 0 || size%block.Bytes != 0 || size/block.Bytes != elements/block.Elements:
		return fmt.Errorf("%d bytes are not %d elements in blocks of %d in %d bytes", size, elements, block.Elements, block.Bytes)
	case isKnown && known != block:
		return fmt.Errorf("a block of %s has %d elements in %d bytes, not %d in %d",
			name, known.Elements, known.Bytes, block.Elements, block.Bytes)
	case isKnown:
		makeDense(t, tensor.DType(name))
	}
	return nil
}

var mxElements = []tensor.DType{tensor.Float4E2M1FN, tensor.Float8E4M3FN, tensor.Float8E5M2, tensor.Int8}

func layMX(t *tensor.Tensor) error {
	if err := exactParts(t, partData, partScales); err != nil {
		return err
	}
	data, scales := &t.Parts[0], &t.Parts[1]
	var s settings
	size, axis := s.number(t.Attributes, "block_size", 2, math.MaxInt64), int64(len(t.Shape)-1)
	s.choice(t.Attributes, "scale_form", scaleExponent)
	if _, given := t.Attributes["axis"]; given {
		axis = s.number(t.Attributes, "axis", 0, axis)
	}
	switch {
	case s.err != nil:
		return s.err
	case axis < 0 || t.Shape[axis]%size != 0:
		return fmt.Errorf("blocks of %d do not divide shape %s", size, t.Shape)
	case !slices.Contains(mxElements, data.DType):
		return fmt.Errorf("data must be one of %s", mxElements)
	case scales.DType != tensor.Float8E8M0FNU:
		return errors.New("scales must be f8_e8m0")
	}
	return cmp.Or(reshape(data, t.Shape...), reshapeGrouped(scales, t.Shape, axis, size))
}

// A quantGroup is what the attributes of a zt.quant_group/1 tensor say.
type quantGroup struct {
	axis, size, perWord int64
	word                tensor.DType
	scaleForm           string
	zeros               string // how that part is packed, or "" if there is none
}

func readQuantGroup(t *tensor.Tensor) (q quantGroup, err error) {
	var s settings
	bits := s.number(t.Attributes, "bits", 2, 8)
	q.axis = s.number(t.Attributes, "axis", 0, int64(len(t.Shape)-1))
	q.size = s.number(t.Attributes, "group_size", 0, math.MaxInt64)
	q.scaleForm = s.choice(t.Attributes, "scale_form", "f32_factors", "f16_factors", scaleExponent)

	packing, _ := t.Attributes["packing"].(map[string]any)
	q.word = storageTypes[s.choice(packing, "word", "u8", "u16", "u32", "u64")]
	q.perWord = s.number(packing, "per_word", 1, 32)
	s.choice(packing, "order", "lsb_first", "msb_first")

	zero, _ := t.Attributes["zero_point"].(map[string]any)
	switch s.choice(zero, "form", "none", "implied", "tensor") {
	case "implied":
		if _, negative := zero["value"].(int64); !negative {
			s.number(zero, "value", 0, math.MaxInt64)
		}
	case "tensor":
		q.zeros = s.choice(zero, "packing", "plain", "same_as_data")
	}
	if s.err == nil && bits*q.perWord != 8*width(q.word) {
		return q, fmt.Errorf("%d codes of %d bits do not fill a %s", q.perWord, bits, q.word)
	}
	return q, s.err
}

// groups returns the shape of the scales, of which the file has count.
func (q quantGroup) groups(shape tensor.Shape, count int64) (tensor.Shape, error) {
	length := shape[q.axis]
	if q.size > 0 {
		if length%q.size != 0 {
			return nil, fmt.Errorf("groups of %d do not divide shape %s", q.size, shape)
		}
		return grouped(shape, q.axis, q.size)
	}
	// The layout's description of "per channel" can be read in each of these ways.
	elements, _ := shape.Elements()
	if count != elements && count != length && count != elements/max(length, 1) {
		return nil, fmt.Errorf("%d scales are not one for each channel of shape %s", count, shape)
	}
	return tensor.Shape{count}, nil
}

func layQuantGroup(t *tensor.Tensor) error {
	q, err := readQuantGroup(t)
	if err != nil {
		return err
	}
	names := []string{partData, partScales}
	if q.zeros != "" {
		names = append(names, partZeros)
	}
	if err := exactParts(t, names...); err != nil {
		return err
	}
	data, scales := &t.Parts[0], &t.Parts[1]
	if data.DType != q.word && "u"+data.DType != q.word {
		return fmt.Errorf("data must be words of %s, signed or not", q.word)
	}
	if q.scaleForm == scaleExponent && scales.DType != tensor.Float8E8M0FNU {
		return errors.New("scales must be f8_e8m0")
	}
	groups, err := q.groups(t.Shape, scales.Shape[0])
	if err != nil {
		return err
	}
	err = cmp.Or(reshapeGrouped(data, t.Shape, q.axis, q.perWord), reshape(scales, groups...))
	switch q.zeros {
	case "plain":
		return cmp.Or(err, reshape(&t.Parts[2], groups...))
	case "same_as_data":
		return cmp.Or(err, reshapeGrouped(&t.Parts[2], groups, int64(len(groups)-1), q.perWord))
	}
	return err
}
