package convert

import (
	"context"
	"fmt"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
)

// An OverflowError says that a finite value is too large for the type that it was to be written in.
type OverflowError struct {
	Value float64
	DType tensor.DType
}

func (e *OverflowError) Error() string {
	advice := "leave the tensor out with --drop"
	switch size := math.Abs(e.Value); {
	case size <= maxBFloat16:
		advice = "give --dtype bfloat16, or " + advice
	case size <= math.MaxFloat32:
		advice = "give --dtype float32, or " + advice
	}
	return fmt.Sprintf("%.6g is too large for %s, and would become infinite; %s", e.Value, e.DType, advice)
}

const maxBFloat16 = 0x1.FEp127

// refuseOverflow returns tensors with the same bytes, whose reads fail where rounding has made a finite value infinite.
// That covers --dtype, and also a merged or dequantised weight that outgrows its own type.
func refuseOverflow(tensors []tensor.Tensor, store *array.Store) []tensor.Tensor {
	var guarded []tensor.Tensor // a copy, made at the first change
	for i := range tensors {
		for p := range tensors[i].Parts {
			part := &tensors[i].Parts[p]
			if part.Computed == nil || !mayOverflow(array.Of(part)) {
				continue
			}
			if guarded == nil {
				guarded = slices.Clone(tensors)
			}
			parts := slices.Clone(guarded[i].Parts)
			parts[p] = withoutOverflow(array.Of(part), store).Part()
			parts[p].Name = part.Name
			guarded[i].Parts = parts
		}
	}
	if guarded == nil {
		return tensors
	}
	return guarded
}

// mayOverflow reports whether a is rounded from a type that has larger values than its own.
func mayOverflow(a *array.Array) bool {
	exact := array.Unrounded(a)
	if a.Err != nil || exact == a || numeric.HasNonFinite(a.DType) == nil {
		return false
	}
	if a.DType == tensor.Float16 || a.DType == tensor.BFloat16 {
		return exact.DType != tensor.Float16
	}
	return exact.DType == tensor.Float64
}

func withoutOverflow(rounded *array.Array, store *array.Store) *array.Array {
	block, _ := rounded.DType.Block()
	hasNonFinite := numeric.HasNonFinite(rounded.DType)
	kernel := func(ctx context.Context, in array.Readers, dst []uint8, offset int64) error {
		if err := in[0].Read(ctx, dst, offset); err != nil {
			return err
		}
		if !hasNonFinite(dst) {
			return nil
		}
		return findOverflow(ctx, store, rounded, dst, offset/block.Bytes)
	}
	checked := array.Compute("refuse-overflow", tensor.Shape{rounded.Size}, block.Bytes, kernel, rounded)
	return array.As(checked, rounded.DType, rounded.Shape)
}

// findOverflow compares data, the elements of rounded from first on, with the values that they were rounded from.
// An infinity that was there before is no error.
func findOverflow(ctx context.Context, store *array.Store, rounded *array.Array, data []byte, first int64) error {
	block, _ := rounded.DType.Block()
	after := make([]float64, int64(len(data))/block.Bytes)
	numeric.Float64(rounded.DType)(after, data)

	exact, err := store.Open(ctx, array.Cast(array.Unrounded(rounded), tensor.Float64))
	if err != nil {
		return err
	}
	defer exact.Close()
	before := make([]float64, len(after))
	if err := array.Elements(ctx, exact, before, first); err != nil {
		return err
	}
	for i, value := range before {
		if math.IsInf(after[i], 0) && !math.IsInf(value, 0) {
			return &OverflowError{Value: value, DType: rounded.DType}
		}
	}
	return nil
}
