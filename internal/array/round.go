package array

import (
	"cmp"
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
)

// Round returns a's values as a float type of 16 bits or more, to nearest even. [Unrounded] gives a back,
// so that a result is rounded once, however many steps lead to it.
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
	bits := Compute("round-"+string(a.DType)+"-to-"+string(dtype), a.Shape, 1, func(ctx context.Context, in Readers, dst []uint16, first int64) error {
		piece := pieces.Get().(*[pieceBytes]byte)
		defer pieces.Put(piece)
		floats := elementsOf[float32](piece[:])
		for len(dst) > 0 {
			count := min(len(dst), len(floats)-int(first%int64(len(floats)))) // later pieces start where blocks do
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
