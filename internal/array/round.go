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
	bits := Compute(op, a.Shape, 1, func(ctx context.Context, in Readers, dst []uint16, first int64) error {
		scratch := scratchBuffers.Get().(*[scratchBytes]byte)
		defer scratchBuffers.Put(scratch)
		floats := elementsOf[float32](scratch[:])
		for len(dst) > 0 {
			count := min(len(dst), len(floats)-int(first%int64(len(floats)))) // so that later reads are block-aligned
			if err := Elements(ctx, in[0], floats[:count], first); err != nil {
				return err
			}
			narrow(dst[:count], floats)
			dst, first = dst[count:], first+int64(count)
		}
		return nil
	}, wide)
	return As(bits, dtype, a.Shape)
}
