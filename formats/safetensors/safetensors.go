// Package safetensors parses the header of a safetensors file, and writes such files.
//
// The parser accepts any file in which the location of each tensor is unambiguous. That is more than the reference
// reader accepts: gaps, spare bytes at the end, NUL padding, metadata that is not text, unknown dtypes, and several
// names for one range.
package safetensors

import (
	"encoding/binary"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// lengthBytes is the size of the field that gives the header's length.
const lengthBytes = 8

// Parse describes one safetensors file. Of tensors with the same name, the last counts.
//
// A tensor whose byte range disagrees with its shape, or overlaps a different
// range, is listed with [tensor.Part.Err] set. A header that cannot be read,
// or a range past the end of the file, is an error.
func Parse(file tensor.File) (*tensor.Model, error) {
	length, err := headerLength(file)
	if err != nil {
		return nil, err
	}
	records := table{file: file, dataStart: lengthBytes + length}
	metadata, err := readHeader(io.NewSectionReader(file, lengthBytes, length), windowBytes, records.add)
	if err != nil {
		return nil, err
	}
	tensors, err := records.tensors()
	if err != nil {
		return nil, err
	}
	return &tensor.Model{Format: "safetensors", Metadata: metadata, Tensors: tensors}, nil
}

// headerLength returns the length of a header that lies within the file.
func headerLength(file tensor.File) (int64, error) {
	var start [lengthBytes + 1]byte
	if file.Size() < int64(len(start)) {
		return 0, fault.TooShort(file.Size(), int64(lengthBytes+len("{}")))
	}
	if n, err := file.ReadAt(start[:], 0); n < len(start) {
		return 0, fmt.Errorf("reading the header: %w", err)
	}
	// The format has no magic number. Without this check, a file of any other kind would be reported as truncated.
	if first := start[lengthBytes]; first != '{' && !isSpace(first) {
		return 0, fault.Malformed("not a safetensors file: no JSON object at byte %d", lengthBytes)
	}
	claimed := binary.LittleEndian.Uint64(start[:])
	if err := limit.HeaderBytes.Check(claimed); err != nil {
		return 0, err
	}
	length := int64(claimed)
	if lengthBytes+length > file.Size() {
		return 0, fault.TooShort(file.Size(), lengthBytes+length)
	}
	return length, nil
}
