// Package zt parses zTensor files of versions 0.1, 1.0, 1.1, 1.2 and 2, and writes 1.2 and 2.
//
// The whole file is refused if its manifest cannot be read or points outside the data, or if version 2's specification
// calls it invalid. Any other problem with a tensor is put in the Err of the affected part. If the part's bytes can
// still be served, the problem is reported by the model's Rules instead.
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
// It opens the shards of a version 2 file in folder, which may be nil if there are none.
func Parse(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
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
		return parseV2(file, folder)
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
