package array

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// A Kernel fills dst with the elements from first on. in holds the array's inputs, open.
// It is called from many goroutines at once.
type Kernel[T tensor.Number] func(ctx context.Context, in Readers, dst []T, first int64) error

// Compute returns an array whose elements kernel works out as they are read. op must name the kernel and its settings.
// The kernel is asked for whole runs of grain elements, except at the array's end.
func Compute[T tensor.Number](op string, shape tensor.Shape, grain int64, kernel Kernel[T], inputs ...*Array) *Array {
	return ComputeWithSetup(op, shape, grain, func(context.Context, Readers) (Kernel[T], error) { return kernel, nil }, inputs...)
}

// ComputeWithSetup is [Compute] with a kernel that is made at each opening, and so can hold a small input, such as a table.
func ComputeWithSetup[T tensor.Number](op string, shape tensor.Shape, grain int64, prepare func(context.Context, Readers) (Kernel[T], error), inputs ...*Array) *Array {
	a := derive(op, tensor.DTypeOf[T](), shape, inputs...)
	a.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.OpenAll(ctx, inputs...)
		if err != nil {
			return nil, err
		}
		kernel, err := prepare(ctx, in)
		if err != nil {
			return nil, errors.Join(err, in.Close())
		}
		return &computing[T]{in, kernel, grain * widthOf[T](), a.Size}, nil
	}
	return a
}

type computing[T tensor.Number] struct {
	Readers
	kernel     Kernel[T]
	unit, size int64 // the bytes of one grain, and of the array
}

// pieceBytes is small enough that a piece is still in the processor's cache when the next step takes it.
const pieceBytes = 256 << 10

var pieces = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

func (c *computing[T]) read(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		skip, length := offset%c.unit, int64(len(p))
		n := length - length%c.unit
		if dst := elementsOf[T](p[:n]); skip == 0 && len(dst) > 0 {
			if err := c.kernel(ctx, c.Readers, dst, offset/widthOf[T]()); err != nil {
				return err
			}
		} else { // a ragged edge, or a buffer at an odd address: compute the grains around it, and copy
			grains := min((skip+length+c.unit-1)/c.unit, max(pieceBytes/c.unit, 1))
			if rest := c.unit - skip; rest < length && elementsOf[T](p[rest:]) != nil {
				grains = 1 // those after it need no copy
			}
			around := make([]T, min(grains*c.unit, c.size-(offset-skip))/widthOf[T]())
			if err := c.kernel(ctx, c.Readers, around, (offset-skip)/widthOf[T]()); err != nil {
				return err
			}
			n = int64(copy(p, bytesOf(around)[skip:]))
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// Convert returns an array of a's shape, whose elements convert makes from the bytes of whole blocks of a.
func Convert[T tensor.Number](op string, a *Array, block tensor.Block, convert func(dst []T, src []byte)) *Array {
	return Compute(op, a.Shape, block.Elements, func(ctx context.Context, in Readers, dst []T, first int64) error {
		piece := pieces.Get().(*[pieceBytes]byte)
		defer pieces.Put(piece)
		for len(dst) > 0 {
			count := min(int64(len(dst)), pieceBytes/block.Bytes*block.Elements)
			stored := piece[:(count*block.Bytes+block.Elements-1)/block.Elements]
			if err := in[0].Read(ctx, stored, first/block.Elements*block.Bytes); err != nil {
				return err
			}
			convert(dst[:count], stored)
			dst, first = dst[count:], first+count
		}
		return nil
	}, a)
}

// Cast returns a's values as float32, float64 or int64, rounded once to nearest even.
// Only integers and bools can be int64, and a uint64 keeps its bits there.
func Cast(a *Array, dtype tensor.DType) *Array {
	switch dtype {
	case a.DType:
		return a
	case tensor.Float32:
		return cast(a, numeric.Float32(a.DType), "real numbers")
	case tensor.Float64:
		return cast(a, numeric.Float64(a.DType), "real numbers")
	case tensor.Int64:
		return cast(a, numeric.Int64(a.DType), "integers")
	}
	return a.WithErr(fault.Unsupported("values cannot be cast to %s", dtype))
}

func cast[T tensor.Number](a *Array, convert func([]T, []byte), what string) *Array {
	if convert == nil {
		a = a.WithErr(fault.Unsupported("values of type %.80q cannot be read as %s", a.DType, what))
	}
	block, _ := a.DType.Block()
	return Convert("cast-"+string(tensor.DTypeOf[T]()), a, block, convert)
}

// Constant returns an array whose elements are all value.
func Constant[T tensor.Number](value T, shape tensor.Shape) *Array {
	return Compute(fmt.Sprintf("constant[%x %v]", value, shape), shape, 1, func(_ context.Context, _ Readers, dst []T, _ int64) error {
		dst[0] = value
		for done := 1; done < len(dst); done *= 2 {
			copy(dst[done:], dst[:done])
		}
		return nil
	})
}
