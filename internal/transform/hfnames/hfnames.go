// Package hfnames gives a GGUF's tensors the names, shapes, row order and values of the Hugging Face original.
package hfnames

import (
	"context"

	"tensorfs/internal/model"
	"tensorfs/internal/parse/fault"
)

// Restore is the step of --hf-names. It leaves a model of another format as it is.
func Restore(ctx context.Context, m *model.Model) (*model.Model, error) {
	if m.Header().Format != "gguf" {
		return m, nil
	}
	return nil, fault.Unsupported("--hf-names is not built yet")
}
