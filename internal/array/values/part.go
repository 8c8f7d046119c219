package values

import (
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/content"
	"tensorfs/internal/parse/fault"
)

func planFloat32(part *tensor.Part) (opener, error) {
	return planPart(part, numeric.Float32(part.DType), "real numbers")
}

func planFloat64(part *tensor.Part) (func(*content.Store) (Reader[float64], error), error) {
	return planPart(part, numeric.Float64(part.DType), "real numbers")
}

func planInt64(part *tensor.Part) (func(*content.Store) (Reader[int64], error), error) {
	return planPart(part, numeric.Int64(part.DType), "integers")
}

func planPart[T any](part *tensor.Part, convert func([]T, []byte), what string) (func(*content.Store) (Reader[T], error), error) {
	if convert == nil {
		return nil, fault.Unsupported("values of type %.80q cannot be read as %s", part.DType, what)
	}
	block, _ := part.DType.Block()
	return func(store *content.Store) (Reader[T], error) {
		data, err := store.Open(part)
		if err != nil {
			return nil, err
		}
		return &partReader[T]{data, part, block, convert}, nil
	}, nil
}

// partReader converts the elements of one part.
type partReader[T any] struct {
	content.Reader
	part    *tensor.Part
	block   tensor.Block
	convert func(dst []T, src []byte)
}

// The stored bytes are still in the processor's cache when they are converted.
const pieceBytes = 128 << 10

var pieces = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

func (r *partReader[T]) Read(dst []T, first int64) error {
	piece := pieces.Get().(*[pieceBytes]byte)
	defer pieces.Put(piece)
	for len(dst) > 0 {
		skip := first % r.block.Elements
		count := min(int64(len(dst)), pieceBytes/r.block.Bytes*r.block.Elements)
		var into []T
		if whole := count - count%r.block.Elements; skip == 0 && whole > 0 {
			count, into = whole, dst[:whole]
		} else { // a piece of one block, which may be the short last one
			elements, _ := r.part.Shape.Elements()
			count = min(count, r.block.Elements-skip)
			into = make([]T, min(r.block.Elements, elements-(first-skip)))
		}
		stored := piece[:(int64(len(into))*r.block.Bytes+r.block.Elements-1)/r.block.Elements]
		if n, err := r.ReadAt(stored, first/r.block.Elements*r.block.Bytes); n < len(stored) {
			return content.Blame(r.part, err)
		}
		r.convert(into, stored)
		if &into[0] != &dst[0] {
			copy(dst[:count], into[skip:])
		}
		dst, first = dst[count:], first+count
	}
	return nil
}
