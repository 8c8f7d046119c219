// Package torch reads what torch.save, torch.jit.save and torch.export.save write.
// A pickle is read as data; nothing in it is run.
package torch

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/torch"
)

// Parse describes the tensors and plain values of a checkpoint.
func Parse(file tensor.File) (*tensor.Model, error) { return torch.Parse(file) }
