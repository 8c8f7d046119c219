package array

import (
	"context"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Deferred returns an array that is located within stored only when it is opened, since that means reading
// a header. find must give an array of that type and size. op must name all else that the result depends on.
func Deferred(
	op string, dtype tensor.DType, shape tensor.Shape, stored *Array,
	find func(context.Context, *Store) (*Array, error),
) *Array {
	a := derive(op, dtype, shape, stored)
	a.find = func(ctx context.Context, s *Store) (*Array, error) {
		found, err := find(ctx, s)
		if err == nil {
			err = found.Err
		}
		if err == nil && (found.DType != dtype || found.Size != a.Size) {
			err = fault.Malformed("a piece is %s %v, and should be %s %v", found.DType, found.Shape, dtype, shape)
		}
		if err != nil {
			return nil, stored.nameFile(err)
		}
		return found, nil
	}
	a.open = func(ctx context.Context, s *Store) (opened, error) {
		found, err := a.find(ctx, s)
		if err != nil {
			return nil, err
		}
		return s.Open(ctx, found)
	}
	return a
}

// Embedded returns the bytes of a part that a parser found by reading a as its file.
func Embedded(a *Array, part *tensor.Part) *Array {
	if part.Err != nil {
		return Failed(part.Err)
	}
	a = Range(a, part.Offset, part.Offset+part.Length)
	return As(decodeAll(a, part.Steps), part.DType, part.Shape)
}

// AsFile returns the bytes as a file for a parser, valid until Close.
func (r *Reader) AsFile(ctx context.Context, name string) tensor.File {
	return namedSection{r.Section(ctx), name}
}

type namedSection struct {
	*io.SectionReader
	name string
}

func (s namedSection) Name() string { return s.name }
