package hdf5

import (
	"math"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/internal/fault"
)

const (
	signature        = "\x89HDF\r\n\x1a\n"
	minUserBlock     = 512
	superblockPrefix = 16 // enough for the version and the sizes of fields
	openForWriting   = 0b101
)

// The message gives both commands in full, because h5repack fails if it is given the name of one piece.
var errPiece = fault.Unsupported("it is one piece of a family or a split file; " +
	"join a family with `h5repack 'NAME%%d.h5' OUT.h5`, " +
	"where %%d stands for the number, and NAME-m.h5 and NAME-r.h5 with `h5repack NAME OUT.h5`")

// findSuperblock sets the base. A user block may come first, whose size is a power of two.
func (r *reader) findSuperblock() error {
	for at := int64(0); at >= 0 && at <= r.length-int64(len(signature)); at = max(minUserBlock, 2*at) {
		f, err := r.read("signature", uint64(at), uint64(len(signature)))
		if err != nil {
			return err
		}
		if string(f.Data) == signature {
			r.base = at
			return nil
		}
	}
	return fault.Malformed("it has no HDF5 signature")
}

// superblock returns the superblock's version and the address of the root group.
func (r *reader) superblock() (version int, root uint64, err error) {
	if err := r.findSuperblock(); err != nil {
		return 0, 0, err
	}
	if version, err = r.fieldSizes(); err != nil {
		return 0, 0, err
	}
	read := r.readChecksummed
	fixed := 12
	rest := 4*r.offsetSize + field.ChecksumSize
	if version < 2 {
		read = r.readSigned
		fixed = 24 + 4*version
		rest = 5*r.offsetSize + r.lengthSize
	}
	if needs := r.base + int64(fixed+rest); needs > r.length {
		return 0, 0, fault.TooShort(r.length, needs)
	}
	f, err := read("superblock", signature, 0, uint64(fixed+rest))
	if err != nil {
		return 0, 0, err
	}
	f.Take(fixed - len(signature))
	base, extension, end := f.Address(), f.Address(), f.Address()
	if version < 2 {
		if driver := f.Address(); driver != field.Undefined {
			return 0, 0, errPiece
		}
		f.Length() // the root's name
	}
	if version == 3 && f.Data[fixed-1]&openForWriting != 0 {
		return 0, 0, fault.Unsupported("it is open for writing, or was never closed; if its writer is gone, " +
			"`h5clear -s` on it makes what was flushed readable")
	}
	// The declared base is stale if a user block was added or removed later.
	if end < base || end-base > uint64(math.MaxInt64-r.base) {
		return 0, 0, fault.Malformed("its end-of-file address %d is impossible", end)
	}
	if needs := r.base + int64(end-base); needs > r.length {
		if version >= 2 && r.namesDriver(extension) {
			return 0, 0, errPiece
		}
		return 0, 0, fault.TooShort(r.length, needs)
	}
	return version, f.Address(), nil
}

// namesDriver reports whether the superblock's extension says that the file is stored in pieces.
func (r *reader) namesDriver(extension uint64) bool {
	messages, _ := r.header(extension) // maxBytes files have no extension
	return messages.find(driverInfoMessage) != nil
}

// fieldSizes learns the sizes of addresses and lengths, and returns the superblock's version.
func (r *reader) fieldSizes() (int, error) {
	if r.size() < superblockPrefix {
		return 0, fault.TooShort(r.length, r.base+superblockPrefix)
	}
	f, err := r.readSigned("superblock", signature, 0, superblockPrefix)
	if err != nil {
		return 0, err
	}
	version, err := f.Version(0, 3)
	if err != nil {
		return 0, err
	}
	f.SkipIf(version < 2, 4) // versions of other structures
	r.offsetSize, r.lengthSize = int(f.Uint(1)), int(f.Uint(1))
	for _, size := range []int{r.offsetSize, r.lengthSize} {
		if size != 2 && size != 4 && size != 8 {
			return 0, fault.Unsupported("it has addresses or lengths of %d bytes", size)
		}
	}
	return int(version), nil
}
