package hdf5

import (
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

type dataspace struct {
	shape    tensor.Shape
	maxShape []uint64 // nil if it cannot grow
	isNull   bool     // it has no elements, not even a scalar's one; its shape is then [0]
}

func (r *reader) dataspace(m *message) (space dataspace, err error) {
	const hasMaxShape, nullKind = 1, 2
	f, version, err := r.openVersioned("dataspace", m, 2)
	if err != nil {
		return space, err
	}
	rank, flags, kind := f.Uint(1), f.Uint(1), f.Uint(1)
	if version == 2 && kind == nullKind {
		return dataspace{shape: tensor.Shape{0}, isNull: true}, nil
	}
	if err := limit.Rank.Check(rank); err != nil {
		return space, err
	}
	f.SkipIf(version == 1, 4)
	space.shape = make(tensor.Shape, rank)
	for i := range space.shape {
		space.shape[i] = int64(f.Length())
	}
	if flags&hasMaxShape != 0 {
		space.maxShape = make([]uint64, rank)
		for i := range space.maxShape {
			space.maxShape[i] = f.OrUndefined(r.lengthSize)
		}
	}
	return space, f.Err()
}

// byteSize returns the size of an array whose elements have width bytes, at least one.
func byteSize(shape tensor.Shape, width int64) (int64, error) {
	elements, valid := shape.Elements()
	if !valid || elements > math.MaxInt64/width {
		return 0, fault.Malformed("the shape %v is negative or overflows", shape)
	}
	return elements * width, nil
}
