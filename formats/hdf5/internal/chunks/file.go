package chunks

import (
	"errors"
	"io"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

// file reads at HDF5 addresses. It records a failed read, because a decompressor would report that as bad data.
type file struct {
	src        io.ReaderAt
	base, size int64
	err        error
}

func (f *file) ReadAt(p []byte, address int64) (int, error) {
	n, err := f.src.ReadAt(p, f.base+address)
	if err != nil && !errors.Is(err, io.EOF) {
		f.err = err
	}
	return n, err
}

func (f *file) checkRange(what string, address, length uint64) error {
	if size := uint64(f.size); address > size || length > size-address {
		return fault.Truncated("%s of %d bytes at %d lies past its end", what, length, address)
	}
	return nil
}

func (f *file) read(address uint64, length int64) ([]byte, error) {
	if err := f.checkRange("an index block", address, uint64(length)); err != nil {
		return nil, err
	}
	data := make([]byte, length)
	if n, err := f.ReadAt(data, int64(address)); n < len(data) {
		return nil, err
	}
	return data, nil
}

func (d *Dataset) fields(data []byte) *field.Reader {
	return &field.Reader{Data: data, OffsetSize: d.OffsetSize, LengthSize: d.LengthSize}
}
