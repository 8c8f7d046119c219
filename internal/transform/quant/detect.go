package quant

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
)

// IsQuantized reports whether a model has weights that [Dequantize] computes from codes.
func IsQuantized(ctx context.Context, m *model.Model) bool {
	if slices.ContainsFunc(m.Header().Tensors, func(t tensor.Tensor) bool { return values.IsQuantised(&t) }) {
		return true
	}
	c, err := declared(ctx, m)
	if err != nil {
		return false
	}
	weights, err := c.weights()
	return err == nil && len(weights) > 0
}
