// Package field reads what HDF5's structures are made of: little-endian numbers, addresses, names and checksums.
package field

import (
	"bytes"
	"math"
	"math/bits"

	"tensorfs/internal/fault"
)

// Undefined is the address of nothing, and the length of an unlimited dimension.
const Undefined = math.MaxUint64

// A Reader consumes the fields of one structure in order. Past the end it returns zeros, and sets Overrun.
type Reader struct {
	What                   string // the structure's name in errors
	Data                   []byte
	At                     int
	Overrun                bool
	OffsetSize, LengthSize int
}

// Err returns an error after an overrun.
func (r *Reader) Err() error {
	if r.Overrun {
		return fault.Malformed("the %s is too short for what it claims to hold", r.What)
	}
	return nil
}

// Left returns the number of unread bytes.
func (r *Reader) Left() int { return len(r.Data) - r.At }

// Bytes reads n bytes, or returns nil if fewer are left.
func (r *Reader) Bytes(n uint64) []byte {
	if n > uint64(r.Left()) {
		r.At, r.Overrun = len(r.Data), true
		return nil
	}
	r.At += int(n)
	return r.Data[r.At-int(n) : r.At : r.At]
}

// Take is [Reader.Bytes] for an int.
func (r *Reader) Take(n int) []byte { return r.Bytes(uint64(n)) }

// SkipIf skips an optional field of n bytes, if it is present.
func (r *Reader) SkipIf(present bool, n int) {
	if present {
		r.Take(n)
	}
}

// Padded reads n bytes, and skips the padding up to a multiple of 8.
func (r *Reader) Padded(n uint64) []byte {
	data := r.Bytes(n)
	r.Bytes(-n % 8)
	return data
}

// Uint reads a number of size bytes.
func (r *Reader) Uint(size int) uint64 { return Number(r.Take(size)) }

// Length reads a number of LengthSize bytes.
func (r *Reader) Length() uint64 { return r.Uint(r.LengthSize) }

// Address reads an address, which may be [Undefined].
func (r *Reader) Address() uint64 { return r.OrUndefined(r.OffsetSize) }

// OrUndefined reads a number of size bytes, and returns [Undefined] if all its bits are set.
func (r *Reader) OrUndefined(size int) uint64 {
	if n := r.Uint(size); n != Undefined>>(64-8*size) {
		return n
	}
	return Undefined
}

// Name reads a zero-terminated string.
func (r *Reader) Name(isPadded bool) string {
	text := UntilZero(r.Data[r.At:])
	if n := uint64(len(text) + 1); isPadded {
		r.Padded(n)
	} else {
		r.Bytes(n)
	}
	return text
}

// Version reads a structure's version, which must lie in the range given.
func (r *Reader) Version(oldest, newest uint64) (uint64, error) {
	version := r.Uint(1)
	if !r.Overrun && (version < oldest || version > newest) {
		return 0, fault.Unsupported("the %s has the unknown version %d", r.What, version)
	}
	return version, r.Err()
}

// Number decodes up to 8 bytes, and ignores any more.
func Number(littleEndian []byte) (n uint64) {
	for i, b := range littleEndian {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// UntilZero returns the text before the first zero, or all of it.
func UntilZero(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// SizeFor returns the size of a field that must hold numbers up to n.
func SizeFor(n uint64) int { return (bits.Len64(n) + 7) / 8 }
