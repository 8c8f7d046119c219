package zt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/profile"
)

const (
	partScales = "scales"
	partZeros  = "zeros"
)

// grouped returns the shape of an array with one value for each group of size elements. It is a vector unless the
// groups run along the last axis, because the layouts define no order for other axes.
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

// shapeGGUF gives a tensor its GGUF block type, if the file's block size agrees with that type's.
func shapeGGUF(t *tensor.Tensor, name string) error {
	if err := exactParts(t, partData); err != nil {
		return err
	}
	stored, size := t.Parts[0].DType, t.Parts[0].Size
	makeDense(t, tensor.Unknown(name))
	block, err := profile.ReadGGUF(t)
	elements, _ := t.Shape.Elements()
	known, isKnown := tensor.DType(name).Block()
	switch {
	case err != nil:
		return err
	case stored != tensor.Uint8:
		return errors.New("data must be plain u8")
	case elements%block.Elements != 0 || size%block.Bytes != 0 || size/block.Bytes != elements/block.Elements:
		return fmt.Errorf("%d bytes are not %d elements in blocks of %d in %d bytes",
			size, elements, block.Elements, block.Bytes)
	case isKnown && known != block:
		return fmt.Errorf("a block of %s has %d elements in %d bytes, not %d in %d",
			name, known.Elements, known.Bytes, block.Elements, block.Bytes)
	case isKnown:
		makeDense(t, tensor.DType(name))
	}
	return nil
}

func shapeMX(t *tensor.Tensor) error {
	if err := exactParts(t, partData, partScales); err != nil {
		return err
	}
	data, scales := &t.Parts[0], &t.Parts[1]
	mx, err := profile.ReadMX(t, data.DType, scales.DType)
	if err != nil {
		return err
	}
	return cmp.Or(reshape(data, t.Shape...), reshapeGrouped(scales, t.Shape, mx.Axis, mx.Size))
}

// scalesShape returns the shape of the scales, of which the file has count.
func scalesShape(q profile.QuantGroup, shape tensor.Shape, count int64) (tensor.Shape, error) {
	length := shape[q.Axis]
	if q.Size > 0 {
		return grouped(shape, q.Axis, q.Size)
	}
	// The specification of "per channel" is ambiguous, so accept each possible reading.
	elements, _ := shape.Elements()
	if count != elements && count != length && count != elements/max(length, 1) {
		return nil, fmt.Errorf("%d scales are not one for each channel of shape %s", count, shape)
	}
	return tensor.Shape{count}, nil
}

func shapeQuantGroup(t *tensor.Tensor) error {
	q, err := profile.ReadQuantGroup(t)
	if err != nil {
		return err
	}
	names := []string{partData, partScales}
	if q.Zeros != "" {
		names = append(names, partZeros)
	}
	if err := exactParts(t, names...); err != nil {
		return err
	}
	data, scales := &t.Parts[0], &t.Parts[1]
	if err := q.Check(t.Shape, data.DType, scales.DType); err != nil {
		return err
	}
	groups, err := scalesShape(q, t.Shape, scales.Shape[0])
	if err != nil {
		return err
	}
	err = cmp.Or(reshapeGrouped(data, t.Shape, q.Axis, q.PerWord), reshape(scales, groups...))
	switch q.Zeros {
	case profile.ZerosPlain:
		return cmp.Or(err, reshape(&t.Parts[2], groups...))
	case profile.ZerosPacked:
		return cmp.Or(err, reshapeGrouped(&t.Parts[2], groups, int64(len(groups)-1), q.PerWord))
	}
	return err
}
