package chunks

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"

	"tensorfs/internal/parse/fault"
)

// undefined is the address of what was never written.
const undefined = math.MaxUint64

// file reads by HDF5's addresses. It remembers a failed read, which a decompressor would report as bad data.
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

func (f *file) holds(what string, address, length uint64) error {
	if size := uint64(f.size); address > size || length > size-address {
		return fault.Truncated("%s of %d bytes at %d lies past its end", what, length, address)
	}
	return nil
}

func (f *file) read(address uint64, length int64) ([]byte, error) {
	if err := f.holds("an index block", address, uint64(length)); err != nil {
		return nil, err
	}
	data := make([]byte, length)
	if n, err := f.ReadAt(data, int64(address)); n < len(data) {
		return nil, err
	}
	return data, nil
}

// fields takes little-endian numbers from a run of bytes. Past its end they are 0, and short is set.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) take(size int) []byte {
	if size > len(f.rest) {
		f.rest, f.short = nil, true
		return nil
	}
	taken := f.rest[:size]
	f.rest = f.rest[size:]
	return taken
}

func (f *fields) number(size int) uint64 {
	var wide [8]byte
	copy(wide[:], f.take(size))
	return binary.LittleEndian.Uint64(wide[:])
}

func (f *fields) address(size int) uint64 {
	field := fields{rest: f.take(size)}
	if !slices.ContainsFunc(field.rest, func(b byte) bool { return b != 0xff }) {
		return undefined
	}
	return field.number(size)
}
