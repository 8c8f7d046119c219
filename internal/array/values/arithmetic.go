package values

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// Combine returns f of each pair of elements of a and b, in float32. b has a's number of elements, or one.
// op must name f. Since f is called for each element, it suits small arrays, such as scales and norms.
func Combine(op string, a, b *array.Array, f func(x, y float32) float32) *array.Array {
	if a.Err == nil && b.Err == nil && b.Elements() != 1 && b.Elements() != a.Elements() {
		a = a.WithErr(fault.Malformed("the shapes %v and %v do not go together", a.Shape, b.Shape))
	}
	return array.Compute(op, a.Shape, 1, func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
		buffer := batches.Get().(*batch)
		defer batches.Put(buffer)
		for part := range slices.Chunk(dst, scaleBatch) {
			low, high, step := first, first+int64(len(part)), 1
			if in[1].Elements() == 1 {
				low, high, step = 0, 1, 0
			}
			if err := array.Elements(ctx, in[0], part, first); err != nil {
				return err
			}
			if err := readFactors(ctx, in[1], &buffer.scales, low, high); err != nil {
				return err
			}
			others := buffer.scales
			for i, x := range part {
				part[i] = f(x, others[i*step])
			}
			first += scaleBatch
		}
		return nil
	}, array.Cast(a, tensor.Float32), array.Cast(b, tensor.Float32))
}

// Divide is [Combine] for a / b, and is quick where b has one element. NVFP4 has such a quotient for every 16 codes.
func Divide(a, b *array.Array) *array.Array {
	if b.Err != nil || b.Elements() != 1 {
		return Combine("divide", a, b, func(x, y float32) float32 { return x / y })
	}
	setup := func(ctx context.Context, in array.Readers) (array.Kernel[float32], error) {
		divisor := make([]float32, 1)
		err := array.Elements(ctx, in[1], divisor, 0)
		return func(ctx context.Context, in array.Readers, dst []float32, first int64) error {
			err := array.Elements(ctx, in[0], dst, first)
			numeric.Divide(dst, divisor[0])
			return err
		}, err
	}
	dividends, divisor := array.Cast(a, tensor.Float32), array.Cast(b, tensor.Float32)
	return array.ComputeWithSetup("divide", a.Shape, 1, setup, dividends, divisor)
}
