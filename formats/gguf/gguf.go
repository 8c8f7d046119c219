// Package gguf reads the headers of GGUF files, versions 2 and 3, in either byte order, and writes new ones.
//
// Shapes come outermost first, and quantised blocks stay as stored. Blocks of a
// big-endian file carry the attribute "byte_order": "big". They must not be
// dequantised: the file does not say whether the numbers inside them were swapped.
//
// In a header that is written for a GGUF [Source], each key keeps its position and its type,
// and a key whose value is unchanged keeps its exact bytes.
package gguf

import (
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// The constants of the format.
const (
	Format           = "gguf"
	Magic            = "GGUF"
	AlignmentKey     = "general.alignment"
	defaultAlignment = 32
)

// Parse describes the model that file holds or is a part of.
// The other parts of a split model are opened through folder.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	parts, tensors, err := read(file, folder, false)
	if err != nil {
		return nil, err
	}
	first := parts[0]
	restoreShapes(tensors, first.metadata)
	version := strconv.Itoa(int(first.version))
	return &tensor.Model{Format: Format, Version: version, Metadata: first.metadata, Tensors: tensors}, nil
}

// read returns the headers of the model's files, and a tensor for each of their records.
// withKeys also lists where each key is, which only a writer needs.
func read(file tensor.File, folder tensor.Folder, withKeys bool) ([]*header, []tensor.Tensor, error) {
	given, err := readHeader(file, withKeys)
	if err != nil {
		return nil, nil, err
	}
	parts, err := allParts(given, folder)
	if err != nil {
		return nil, nil, err
	}
	first, count := parts[0], countTensors(parts)
	if err := limit.Tensors.Check(uint64(count)); err != nil {
		return nil, nil, err
	}
	for _, part := range parts {
		if err := part.inheritAlignment(first); err != nil {
			return nil, nil, err
		}
		if err := part.checkNotJoined(); err != nil {
			return nil, nil, err
		}
	}
	tensors := make([]tensor.Tensor, 0, count)
	types := gatherEvidence(parts)
	for _, part := range parts {
		tensors = part.appendTensors(tensors, types)
	}
	return parts, tensors, checkUnique(tensors)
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
