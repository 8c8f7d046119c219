package quantize

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/fault"
)

// Finite returns the same values, but a read that meets a NaN or an infinity fails with the tensor's name.
// It is for the weights that a quantised model keeps as floats. Any other type is returned as it is.
func Finite(name string, values *array.Array) *array.Array {
	hasNonFinite := numeric.HasNonFinite(values.DType)
	if hasNonFinite == nil || values.Err != nil {
		return values
	}
	kernel := func(ctx context.Context, in array.Readers, dst []byte, offset int64) error {
		if err := in[0].Read(ctx, dst, offset); err != nil {
			return err
		}
		if hasNonFinite(dst) {
			return fault.Malformed("a quantised model cannot keep %.200q: %w", name, errNotFinite)
		}
		return nil
	}
	element, _ := values.DType.Block()
	checked := array.Compute("finite", tensor.Shape{values.Size}, element.Bytes, kernel, values)
	return array.As(checked, values.DType, values.Shape)
}
