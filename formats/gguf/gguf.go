// Package gguf reads the headers of GGUF files, versions 2 and 3, in either byte order.
//
// Shapes come outermost first, and quantised blocks stay as stored. Blocks of a
// big-endian file carry the attribute "byte_order": "big". They must not be
// dequantised: the file does not say whether the numbers inside them were swapped.
package gguf

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/gguf"
)

// Parse describes the model that file holds or is a part of.
// The other parts of a split model are opened through folder.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	return gguf.Parse(file, folder)
}
