// Package zt parses zTensor files of versions 0.1, 1.0, 1.1 and 1.2.
//
// A manifest that cannot be read, or that points outside the file's data, refuses
// the file. Any other fault in a tensor is left in the Err of the part that has it.
package zt

import (
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

const (
	magic0   = "ZTEN0001"
	magic1   = "ZTEN1000" // from 1.1 on, it also closes the file
	magic2   = "\x89ZT2\r\n\x1a\n"
	wordSize = 8 // of a magic, and of the manifest's length
)

// Parse describes the tensors of a .zt file. It reads only the manifest, and the
// compressed parts whose decoded size is neither declared nor given by a shape.
// Versions before 2 name no other files, so they leave the folder unused.
func Parse(file tensor.File, _ tensor.Folder) (*tensor.Model, error) {
	if file.Size() < wordSize {
		return nil, fault.TooShort(file.Size(), 2*wordSize)
	}
	magic, err := readAt(file, 0, wordSize)
	if err != nil {
		return nil, err
	}
	switch string(magic) {
	case magic0:
		return parseV0(file)
	case magic1:
		return parseV1(file)
	case magic2:
		return nil, fault.Unsupported("zTensor version 2 is not supported, only 0.1 to 1.2")
	}
	return nil, fault.Malformed("not a zTensor file: it starts with %q", magic)
}

func readAt(file tensor.File, offset, length int64) ([]byte, error) {
	data := make([]byte, length)
	if _, err := io.ReadFull(io.NewSectionReader(file, offset, length), data); err != nil {
		return nil, fmt.Errorf("reading %d bytes at offset %d: %w", length, offset, err)
	}
	return data, nil
}
