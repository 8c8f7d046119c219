package array

import (
	"iter"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Of returns the bytes of any part, stored or computed, as they are served: checked against its digest,
// after its steps, and under its type and shape.
func Of(part *tensor.Part) *Array {
	var a *Array
	switch {
	case part.Computed != nil:
		return ofComputed(part)
	case part.Err != nil:
		a = Failed(part.Err)
	case len(part.Steps) == 0:
		a = checked(stored(part))
	default:
		a = decodeAll(firstStep(stored(part)), part.Steps[1:])
	}
	a.DType, a.Shape, a.Size = part.DType, part.Shape, part.Size
	return a
}

// ofComputed returns the part's own array, unless the part has been given steps, a type or an error since.
func ofComputed(part *tensor.Part) *Array {
	var a *Array
	switch computed := part.Computed.(type) {
	case *Array:
		a = computed
	case *onDemand:
		a = computed.array()
	default:
		return Failed(fault.Unsupported("a part computed by %T cannot be read", part.Computed))
	}
	a = decodeAll(a, part.Steps)
	if a.DType != part.DType || !slices.Equal(a.Shape, part.Shape) {
		a = Retyped(a, part.DType, part.Shape)
	}
	if part.Err != nil {
		a = a.WithErr(part.Err)
	}
	return a
}

func decodeAll(a *Array, steps []tensor.Step) *Array {
	for _, step := range steps {
		a = Decoded(a, step)
	}
	return a
}

// Part returns a part whose bytes are the array's, so that a model can hold it. [Of] gives the array back.
func (a *Array) Part() tensor.Part {
	return tensor.Part{DType: a.DType, Shape: a.Shape, Size: a.Size, Length: a.Size, Computed: a, Err: a.Err}
}

// Dense returns a as a tensor of that name.
func (a *Array) Dense(name string) tensor.Tensor {
	part := a.Part()
	if a.stored != nil && a.Err == nil && a.audit == nil { // a stored part is smaller, and shows where its bytes are
		part = *a.stored
		part.Name, part.DType, part.Shape = "", a.DType, a.Shape
	}
	return tensor.Tensor{Name: name, DType: a.DType, Shape: a.Shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
}

// Extents yields the [tensor.Part.Extents] of every part of the tensors.
func Extents(tensors []tensor.Tensor) iter.Seq[*tensor.Part] {
	return func(yield func(*tensor.Part) bool) {
		for i := range tensors {
			for j := range tensors[i].Parts {
				for extent := range tensors[i].Parts[j].Extents {
					if !yield(extent) {
						return
					}
				}
			}
		}
	}
}

// HasManyExtents reports whether the part is joined from pieces, of which there may be millions.
// Its extents are then made anew each time that they are yielded.
func HasManyExtents(part *tensor.Part) bool {
	a, isArray := part.Computed.(*Array)
	return isArray && a.inPieces
}
