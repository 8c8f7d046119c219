// Package gguf reads the headers of GGUF files, versions 2 and 3, in either byte order.
//
// Shapes come outermost first, and quantised blocks stay as stored. Blocks of a
// big-endian file carry the attribute "byte_order": "big". They must not be
// dequantised: the file does not say whether the numbers inside them were swapped.
package gguf

import (
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/limit"
)

// Parse describes the model that file holds or is a part of.
// The other parts of a split model are opened through folder.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	given, err := readHeader(file)
	if err != nil {
		return nil, err
	}
	parts, err := allParts(given, folder)
	if err != nil {
		return nil, err
	}
	first, count := parts[0], countTensors(parts)
	if err := limit.Tensors.Check(uint64(count)); err != nil {
		return nil, err
	}
	for _, part := range parts {
		if err := part.inheritAlignment(first); err != nil {
			return nil, err
		}
		if err := part.checkAlone(); err != nil {
			return nil, err
		}
	}
	tensors, types := make([]tensor.Tensor, 0, count), weighBlockTypes(parts)
	for _, part := range parts {
		tensors = part.appendTensors(tensors, types)
	}
	if err := checkUnique(tensors); err != nil {
		return nil, err
	}
	return &tensor.Model{Format: "gguf", Version: strconv.Itoa(int(first.version)), Metadata: first.metadata, Tensors: tensors}, nil
}

func countTensors(parts []*header) (count int64) {
	for _, part := range parts {
		count += int64(len(part.records))
	}
	return count
}

func checkUnique(tensors []tensor.Tensor) error {
	seen := make(map[string]bool, len(tensors))
	for i := range tensors {
		name := tensors[i].Name
		if seen[name] {
			return fault.Malformed("two tensors are named %.100q", name)
		}
		seen[name] = true
	}
	return nil
}
