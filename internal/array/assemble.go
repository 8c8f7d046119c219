package array

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Assemble returns the tensor whose box i holds piece(i), which must have that type and as many elements.
// The boxes must cover it exactly once; empty ones are ignored.
//
// A piece is made and opened only when a read reaches it. One that is a run of rows is served from its own mapping.
func Assemble(dtype tensor.DType, boxes *Boxes, piece func(i int) *Array) *Array {
	a := derive("assemble", dtype, boxes.Shape)
	block, _ := dtype.Block()
	switch {
	case a.Err != nil:
		return a
	case a.Size == 0:
		return As(Constant(uint8(0), tensor.Shape{0}), dtype, a.Shape)
	case block.Elements != 1 && boxes.Len() > 1:
		return a.WithErr(fault.Unsupported("values of %s share bytes, and cannot be joined from pieces", dtype))
	}
	index, err := indexBoxes(boxes)
	if err != nil {
		return a.WithErr(err)
	}
	checked := func(i int) *Array {
		p := piece(i)
		_, size := boxes.At(i)
		if want, _ := dtype.Size(size); p.Err == nil && (p.DType != dtype || p.Size != want) {
			err := fault.Malformed("a piece is %s %v, and should be %s %v", p.DType, p.Shape, dtype, size)
			return p.WithErr(p.nameFile(err))
		}
		return p
	}
	if index.root >= 0 { // one box is the whole
		return As(checked(int(index.root)), dtype, a.Shape)
	}
	a.boxes = boxes
	a.inPieces = true
	a.inputs = func(yield func(*Array) bool) {
		for i := range boxes.Len() {
			if _, size := boxes.At(i); !slices.Contains(size, 0) && !yield(checked(i)) {
				return
			}
		}
	}
	a.open = func(_ context.Context, s *Store) (opened, error) {
		return newAssembled(s, a, index, checked), nil
	}
	return a
}

// Pieces returns how many pieces [Assemble] joins in a part, or 0 if the part is something else.
func Pieces(part *tensor.Part) (count int) {
	a, isArray := part.Computed.(*Array)
	if !isArray {
		return 0
	}
	for i := 0; a.boxes != nil && i < a.boxes.Len(); i++ {
		if _, size := a.boxes.At(i); !slices.Contains(size, 0) {
			count++
		}
	}
	return count
}
