package values

import (
	"cmp"
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/parse/fault"
)

// Combine returns f of each pair of elements of a and b, in float32. b has a's number of elements, or one. op must name f.
// It suits scales and norms; f is a call for each element.
func Combine(op string, a, b *array.Array, f func(x, y float32) float32) *array.Array {
	if a.Err == nil && b.Err == nil && b.Elements() != 1 && b.Elements() != a.Elements() {
		a = a.Unless(fault.Malformed("the shapes %v and %v do not go together", a.Shape, b.Shape))
	}
	return array.Compute(op, a.Shape, 1, func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
		others := make([]float32, min(int64(len(dst)), b.Elements()))
		if err := cmp.Or(array.Elements(ctx, in[0], dst, first), array.Elements(ctx, in[1], others, first%b.Elements())); err != nil {
			return err
		}
		for i, x := range dst {
			dst[i] = f(x, others[min(i, len(others)-1)])
		}
		return nil
	}, array.Cast(a, tensor.Float32), array.Cast(b, tensor.Float32))
}
