package hdf5

import (
	"errors"
	"io"

	"tensorfs/formats/hdf5/internal/btree2"
	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// reader holds what is known of one HDF5 file while it is parsed.
type reader struct {
	file          tensor.File
	start, length int64 // of the HDF5 file, within file
	base          int64 // where addresses count from, within the HDF5 file

	offsetSize, lengthSize int

	// Structures can point at each other any number of times, so all that is
	// read or built is charged to a budget that the file's size sets.
	spent, budget uint64

	objects     map[uint64]*object
	shared      map[sharedKey][]byte
	collections map[uint64]map[uint64][]byte
}

func newReader(file tensor.File, start, length int64) *reader {
	const floor, perByte = 64 << 20, 32
	maxBytes := limit.HeaderBytes.Max
	return &reader{
		file: file, start: start, length: length,
		budget:      uint64(min(floor+perByte*min(length, maxBytes), maxBytes)),
		objects:     map[uint64]*object{},
		shared:      map[sharedKey][]byte{},
		collections: map[uint64]map[uint64][]byte{},
	}
}

// spend charges the budget. Once it has failed, it always fails.
func (r *reader) spend(bytes uint64) error {
	r.spent += min(bytes, r.budget+1)
	if r.spent > r.budget {
		return fault.Unsupported("its groups and attributes expand past the limit of %d bytes for a file of this size",
			r.budget)
	}
	return nil
}

// size is the number of addresses that lie in the file.
func (r *reader) size() int64 { return r.length - r.base }

func (r *reader) checkRange(what string, address, length uint64) error {
	if size := uint64(r.size()); address > size || length > size-address {
		return fault.Malformed("the %s, of %d bytes at address %d, lies outside the file", what, length, address)
	}
	return nil
}

// ReadAt reads at an address, and charges for it.
func (r *reader) ReadAt(p []byte, address int64) (int, error) {
	if err := r.spend(uint64(len(p))); err != nil {
		return 0, err
	}
	return io.NewSectionReader(r.file, r.start+r.base, r.size()).ReadAt(p, address)
}

func (r *reader) fields(what string, data []byte) *field.Reader {
	return &field.Reader{What: what, Data: data, OffsetSize: r.offsetSize, LengthSize: r.lengthSize}
}

// read returns the fields of the structure that fills length bytes from address.
func (r *reader) read(what string, address, length uint64) (*field.Reader, error) {
	if err := r.checkRange(what, address, length); err != nil {
		return nil, err
	}
	if length > r.budget {
		return nil, r.spend(length)
	}
	data := make([]byte, length)
	if n, err := r.ReadAt(data, int64(address)); n < len(data) {
		return nil, err
	}
	return r.fields(what, data), nil
}

// readSigned is read for a structure that starts with a signature, which it checks and skips.
func (r *reader) readSigned(what, signature string, address, length uint64) (*field.Reader, error) {
	f, err := r.read(what, address, length)
	if err == nil && string(f.Take(len(signature))) != signature {
		return nil, fault.Malformed("there is no %s at address %d", what, address)
	}
	return f, err
}

// readChecksummed is readSigned for a structure that ends with a checksum, which it checks and drops.
func (r *reader) readChecksummed(what, signature string, address, length uint64) (*field.Reader, error) {
	f, err := r.readSigned(what, signature, address, length)
	if err != nil {
		return nil, err
	}
	if f.Left() < field.ChecksumSize || !field.EndsInChecksum(f.Data) {
		return nil, failedChecksum(what, address)
	}
	f.Data = f.Data[:len(f.Data)-field.ChecksumSize]
	return f, nil
}

func failedChecksum(what string, address uint64) error {
	return fault.Malformed("the %s at address %d fails its checksum", what, address)
}

// records visits each record of a version 2 B-tree, which must be of the kind given.
func (r *reader) records(address uint64, kind uint8, visit func(*field.Reader) error) error {
	return btree2.Walk(r, r.size(), address, r.offsetSize, r.lengthSize, func(found uint8, record []byte) error {
		if found != kind {
			return fault.Malformed("the B-tree at address %d is of type %d, not %d", address, found, kind)
		}
		return visit(r.fields("B-tree record", record))
	})
}

// isContentFault reports whether err is about the file's content, and so may affect only one object. Any other error,
// such as a failed read, ends the parse.
func isContentFault(err error) bool {
	return errors.Is(err, tensor.ErrMalformed) || errors.Is(err, tensor.ErrUnsupported)
}
