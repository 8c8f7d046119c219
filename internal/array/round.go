package array

import (
	"cmp"
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
)

// Round returns a's values as a float type of 16 bits or more, to nearest even. [Unrounded] gives a back,
// so that a result is rounded once, however many transforms lead to it.
func Round(a *Array, dtype tensor.DType) *Array {
	if a.DType == dtype {
		return a
	}
	var rounded *Array
	if narrow := numeric.Narrow(a.DType, dtype); narrow != nil {
		rounded = narrowed(a, dtype, narrow)
	} else {
		rounded = Cast(a, dtype)
	}
	if rounded.Err == nil {
		rounded.exact = a
	}
	return rounded
}

// Unrounded returns what [Round] made a from, or else a.
func Unrounded(a *Array) *Array { return cmp.Or(a.exact, a) }

func narrowed(a *Array, dtype tensor.DType, narrow func([]uint16, []float32)) *Array {
	wide := Cast(a, tensor.Float32)
	if a.DType == tensor.Float64 {
		wide = Convert("round-to-odd", a, tensor.Block{Elements: 1, Bytes: 8}, numeric.RoundToOdd)
	}
	op := "round-" + string(a.DType) + "-to-" + string(dtype)
	precision, _ := numeric.PrecisionOf(dtype)
	bits := Compute(op, a.Shape, 1, func(ctx context.Context, in Readers, dst []uint16, first int64) error {
		return rounder{precision, narrow}.read(ctx, in[0], dst, first)
	}, wide)
	return As(bits, dtype, a.Shape)
}

// A rounder reads float32 elements as 16-bit floats.
type rounder struct {
	precision numeric.Precision
	narrow    func([]uint16, []float32)
}

// read leaves the rounding to the kernel that computes the elements, if that is a [FloatKernel].
// It looks for one through ranges and concatenations, which is how experts are stacked and split.
func (r rounder) read(ctx context.Context, from *Reader, dst []uint16, first int64) error {
	switch inner := from.opened.(type) {
	case *computingFloats:
		if err := from.checkRange(4*first, 4*int64(len(dst))); err != nil {
			return err
		}
		return inner.kernel(ctx, inner.Readers, numeric.Floats{Precision: r.precision, Data: bytesOf(dst)}, first)
	case *shifted:
		if inner.start%4 == 0 {
			return r.read(ctx, inner.Reader, dst, inner.start/4+first)
		}
	case *joined:
		return r.readPieces(ctx, from, inner, dst, first)
	}
	return r.readAndRound(ctx, from, dst, first)
}

func (r rounder) readPieces(ctx context.Context, whole *Reader, pieces *joined, dst []uint16, first int64) error {
	for len(dst) > 0 {
		i := PieceAt(pieces.ends, 4*first)
		start, end := startOf(pieces.ends, i), pieces.ends[i]
		if start%4 != 0 || end%4 != 0 { // elements straddle pieces
			return r.readAndRound(ctx, whole, dst, first)
		}
		piece, err := pieces.acquire(ctx, i, pieces.piece)
		if err != nil {
			return err
		}
		count := min(int64(len(dst)), end/4-first)
		err = r.read(ctx, piece.Reader, dst[:count], first-start/4)
		pieces.release(piece, 4*count)
		if err != nil {
			return err
		}
		dst, first = dst[count:], first+count
	}
	return nil
}

func (r rounder) readAndRound(ctx context.Context, from *Reader, dst []uint16, first int64) error {
	scratch := scratchBuffers.Get().(*[scratchBytes]byte)
	defer scratchBuffers.Put(scratch)
	floats := elementsOf[float32](scratch[:])
	for len(dst) > 0 {
		count := min(len(dst), len(floats)-int(first%int64(len(floats)))) // so that later reads are block-aligned
		if err := Elements(ctx, from, floats[:count], first); err != nil {
			return err
		}
		r.narrow(dst[:count], floats)
		dst, first = dst[count:], first+int64(count)
	}
	return nil
}
