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

// A Setup makes a kernel each time that an array is opened.
type Setup[T tensor.Number] = func(ctx context.Context, in Readers) (Kernel[T], error)

// Compute returns an array whose elements kernel computes as they are read. op must name the kernel and its settings.
// The kernel is asked for whole multiples of grain elements, except at the array's end.
func Compute[T tensor.Number](op string, shape tensor.Shape, grain int64, kernel Kernel[T], inputs ...*Array) *Array {
	setup := func(context.Context, Readers) (Kernel[T], error) { return kernel, nil }
	return ComputeWithSetup(op, shape, grain, setup, inputs...)
}

// ComputeWithSetup is [Compute] for a kernel that holds a small input in memory, such as a table.
func ComputeWithSetup[T tensor.Number](
	op string, shape tensor.Shape, grain int64, setup Setup[T], inputs ...*Array,
) *Array {
	open := func(ctx context.Context, in Readers, size int64) (opened, error) {
		kernel, err := setup(ctx, in)
		return &computing[T]{Readers: in, kernel: kernel, grainBytes: grain * widthOf[T](), size: size}, err
	}
	return computed(op, tensor.DTypeOf[T](), shape, inputs, open)
}

// A FloatKernel is a [Kernel] that computes in float32, and rounds the results to whichever precision dst has.
type FloatKernel func(ctx context.Context, in Readers, dst numeric.Floats, first int64) error

// ComputeFloats is [ComputeWithSetup] for a [FloatKernel]. The array is of float32,
// and [Round] has the kernel write 16-bit floats itself, which saves a pass over the elements.
func ComputeFloats(
	op string, shape tensor.Shape, setup func(context.Context, Readers) (FloatKernel, error), inputs ...*Array,
) *Array {
	open := func(ctx context.Context, in Readers, size int64) (opened, error) {
		kernel, err := setup(ctx, in)
		unrounded := func(ctx context.Context, in Readers, dst []float32, first int64) error {
			return kernel(ctx, in, numeric.Floats{Precision: numeric.Single, Data: bytesOf(dst)}, first)
		}
		plain := computing[float32]{Readers: in, kernel: unrounded, grainBytes: 4, size: size}
		return &computingFloats{plain, kernel}, err
	}
	return computed(op, tensor.Float32, shape, inputs, open)
}

// An opener makes the open state of a computed array of size bytes from its open inputs.
type opener = func(ctx context.Context, in Readers, size int64) (opened, error)

func computed(op string, dtype tensor.DType, shape tensor.Shape, inputs []*Array, open opener) *Array {
	a := derive(op, dtype, shape, inputs...)
	size := a.Size
	a.open = func(ctx context.Context, s *Store) (opened, error) {
		in, err := s.OpenAll(ctx, inputs...)
		if err != nil {
			return nil, err
		}
		inner, err := open(ctx, in, size)
		if err != nil {
			return nil, errors.Join(err, in.Close())
		}
		return inner, nil
	}
	return a
}

// computingFloats is an open [ComputeFloats].
type computingFloats struct {
	computing[float32]
	kernel FloatKernel
}

// computing is an open [Compute].
type computing[T tensor.Number] struct {
	Readers
	kernel     Kernel[T]
	grainBytes int64
	size       int64
}

// scratchBytes is small enough that a buffer is still in the processor's cache when the next kernel reads it.
const scratchBytes = 256 << 10

var scratchBuffers = sync.Pool{New: func() any { return new([scratchBytes]byte) }}

func (c *computing[T]) read(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		n := int64(len(p)) - int64(len(p))%c.grainBytes
		var err error
		if dst := elementsOf[T](p[:n]); offset%c.grainBytes == 0 && len(dst) > 0 {
			err = c.kernel(ctx, c.Readers, dst, offset/widthOf[T]())
		} else {
			n, err = c.readUnaligned(ctx, p, offset)
		}
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

// readUnaligned serves the start of a read that begins or ends within a grain, or whose buffer is misaligned.
// It computes whole grains into a buffer of its own, and returns how many bytes it copied from there.
func (c *computing[T]) readUnaligned(ctx context.Context, p []byte, offset int64) (int64, error) {
	skip, length := offset%c.grainBytes, int64(len(p))
	touched := (skip + length + c.grainBytes - 1) / c.grainBytes
	grains := min(touched, max(scratchBytes/c.grainBytes, 1))
	if rest := c.grainBytes - skip; rest < length && elementsOf[T](p[rest:]) != nil {
		grains = 1 // those after the first are aligned, and need no copy
	}
	start := offset - skip
	buffer := make([]T, min(grains*c.grainBytes, c.size-start)/widthOf[T]())
	if err := c.kernel(ctx, c.Readers, buffer, start/widthOf[T]()); err != nil {
		return 0, err
	}
	return int64(copy(p, bytesOf(buffer)[skip:])), nil
}

// Convert returns an array of a's shape, whose elements convert makes from the bytes of whole blocks of a.
func Convert[T tensor.Number](op string, a *Array, block tensor.Block, convert func(dst []T, src []byte)) *Array {
	return Compute(op, a.Shape, block.Elements, func(ctx context.Context, in Readers, dst []T, first int64) error {
		scratch := scratchBuffers.Get().(*[scratchBytes]byte)
		defer scratchBuffers.Put(scratch)
		for len(dst) > 0 {
			count := min(int64(len(dst)), scratchBytes/block.Bytes*block.Elements)
			stored := scratch[:(count*block.Bytes+block.Elements-1)/block.Elements]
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
	op := fmt.Sprintf("constant[%x %v]", value, shape)
	return Compute(op, shape, 1, func(_ context.Context, _ Readers, dst []T, _ int64) error {
		dst[0] = value
		for done := 1; done < len(dst); done *= 2 {
			copy(dst[done:], dst[:done])
		}
		return nil
	})
}
