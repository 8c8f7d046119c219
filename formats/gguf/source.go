package gguf

import (
	"slices"

	"tensorfs/formats/tensor"
)

// A Source is what a writer must know of a stored model.
// It is read again when a GGUF is written, so that a mount need not keep it in memory.
type Source struct {
	First     tensor.File // the file that has the keys
	IsSplit   bool
	Version   uint32
	BigEndian bool
	Alignment int64
	Metadata  map[string]any
	Keys      []Key           // in their order, each once
	Tensors   []tensor.Tensor // in the order of the files' tables
	// TableShapes has, by name, the shapes that the tables give the tensors that ComfyUI has reshaped.
	TableShapes map[string]tensor.Shape
}

// A Key is a key of the metadata, with the range of the first file that holds it and its value.
type Key struct {
	Name       string
	Type       Type
	Start, End int64
}

// Describe is [Parse] for a writer.
func Describe(file tensor.File, folder tensor.Folder) (*Source, error) {
	parts, tensors, err := read(file, folder, true)
	if err != nil {
		return nil, err
	}
	first, rest := parts[0], tensors
	for _, part := range parts { // put each file's tensors back from the order of their offsets into that of its table
		byOffset := slices.Clone(rest[:len(part.records)])
		for i, r := range part.records {
			rest[r.position] = byOffset[i]
		}
		rest = rest[len(part.records):]
	}
	tableShapes := restoreShapes(tensors, first.metadata)
	Annotate(&tensor.Model{Format: Format, Metadata: first.metadata, Tensors: tensors})
	return &Source{
		First: first.file, IsSplit: len(parts) > 1, Version: first.version, BigEndian: first.bigEndian,
		Alignment: first.alignment, Metadata: first.metadata, Keys: first.keys, Tensors: tensors,
		TableShapes: tableShapes,
	}, nil
}
