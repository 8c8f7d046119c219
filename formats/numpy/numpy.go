// Package numpy reads the headers of NumPy's .npy files and .npz archives. It never loads a pickle.
package numpy

import (
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// Parse describes a .npy file or a .npz archive, whichever its content shows it to be.
//
// The array of a .npy file is named by the file's stem. In an archive, an array that cannot
// be served has its part's Err set, and a member that is no array is a vector of bytes.
func Parse(file tensor.File) (*tensor.Model, error) {
	var start [2]byte
	_, err := file.ReadAt(start[:], 0)
	if err != nil && err != io.EOF { //nolint:errorlint // a broken connection wraps it
		return nil, err
	}
	if string(start[:]) == "PK" {
		return parseArchive(file)
	}
	return parseArrays(file)
}

// parseArrays reads a .npy file, which holds several arrays if np.save was called on it again while open.
func parseArrays(file tensor.File) (*tensor.Model, error) {
	model := &tensor.Model{Format: "npy"}
	stem := strings.TrimSuffix(path.Base(file.Name()), path.Ext(file.Name()))
	for offset := int64(0); ; {
		count, name := len(model.Tensors), stem
		if count > 0 {
			name = fmt.Sprintf("%s.%d", stem, count)
		}
		h, err := readHeader(io.NewSectionReader(file, offset, file.Size()-offset))
		switch {
		case count > 0 && errors.Is(err, errNoMagic):
			return model, nil
		case count > 0 && errors.Is(err, tensor.ErrUnsupported):
			// This array's length is unknown, so nothing after it can be found.
			model.Tensors = append(model.Tensors, h.tensor(name, tensor.Part{Err: err}))
			return model, nil
		case err != nil:
			return nil, err
		case count == 0:
			model.Version = h.version
		}
		offset += h.length
		if h.size > file.Size()-offset {
			return nil, fault.TooShort(file.Size(), offset+min(h.size, math.MaxInt64-offset))
		}
		if err := limit.Tensors.Check(uint64(count + 1)); err != nil {
			return nil, err
		}
		model.Tensors = append(model.Tensors, h.tensor(name, tensor.Part{File: file, Offset: offset, Length: h.size}))
		offset += h.size
	}
}
