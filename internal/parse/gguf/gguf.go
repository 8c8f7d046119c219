// Package gguf reads the headers of GGUF files: as a model for package formats/gguf, and as a [Source] for a writer.
package gguf

import (
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// What the format fixes.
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
	return &tensor.Model{Format: Format, Version: strconv.Itoa(int(parts[0].version)), Metadata: parts[0].metadata, Tensors: tensors}, nil
}

// read returns the headers of the model's files, and a tensor for each of their records.
func read(file tensor.File, folder tensor.Folder, listsKeys bool) ([]*header, []tensor.Tensor, error) {
	given, err := readHeader(file, listsKeys)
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
		if err := part.checkAlone(); err != nil {
			return nil, nil, err
		}
	}
	tensors, types := make([]tensor.Tensor, 0, count), weighBlockTypes(parts)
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
