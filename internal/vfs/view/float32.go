// Package view describes tensors as float32 and as .npy files, and a model as one safetensors or GGUF file.
//
// Each is an array, so it is computed as it is read and never stored. A file's size is known from
// the headers, also where it cannot be read. convert writes the same [Members] that the view shows.
package view

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
)

// Float32 returns the values of t as dense, little-endian float32.
func Float32(t *tensor.Tensor) *array.Array {
	floats := values.Float32(t)
	if floats.Err != nil {
		floats = array.Failed(floats.Err)
		floats.Size, _ = tensor.Float32.Size(t.Shape)
	}
	return floats
}
