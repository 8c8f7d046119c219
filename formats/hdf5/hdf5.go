// Package hdf5 describes the datasets of an HDF5 file, or of the one inside a
// .keras archive, as tensors named by their paths.
//
// It reads groups, object headers and attributes. Chunk indexes and data are not read until a tensor is opened, and no
// link is followed out of the file.
package hdf5

import (
	"errors"
	"io"
	"strconv"

	"tensorfs/formats/tensor"
)

// Parse reads the structure of an HDF5 file or a .keras archive.
func Parse(file tensor.File) (*tensor.Model, error) {
	magic := make([]byte, len(zipMagic))
	if _, err := file.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if string(magic) == zipMagic {
		return parseKeras(file)
	}
	return parseRange(file, 0, file.Size())
}

// parseRange reads the HDF5 file that fills length bytes of file, from start.
func parseRange(file tensor.File, start, length int64) (*tensor.Model, error) {
	r := newReader(file, start, length)
	version, root, err := r.superblock()
	if err != nil {
		return nil, err
	}
	model := &tensor.Model{Format: "hdf5", Version: strconv.Itoa(version), Metadata: map[string]any{}}
	if err := list(r, root, model); err != nil {
		return nil, err
	}
	return model, nil
}
