package hdf5

import (
	"bytes"
	"math"
	"math/bits"

	"tensorfs/internal/parse/fault"
)

// undefined is the address of nothing, and the length of an unlimited dimension.
const undefined = math.MaxUint64

// fields takes little-endian fields from a structure in turn.
// Past the end it gives zeros, and err reports that.
type fields struct {
	what                   string
	data                   []byte
	at                     int
	overrun                bool
	offsetSize, lengthSize int
}

func (r *reader) fields(what string, data []byte) *fields {
	return &fields{what: what, data: data, offsetSize: r.offsetSize, lengthSize: r.lengthSize}
}

func (f *fields) err() error {
	if f.overrun {
		return fault.Malformed("the %s is too short for what it claims to hold", f.what)
	}
	return nil
}

func (f *fields) left() int { return len(f.data) - f.at }

func (f *fields) bytes(n uint64) []byte {
	if n > uint64(f.left()) {
		f.at, f.overrun = len(f.data), true
		return nil
	}
	f.at += int(n)
	return f.data[f.at-int(n) : f.at : f.at]
}

func (f *fields) take(n int) []byte { return f.bytes(uint64(n)) }

// takeIf skips a field that is only there if present.
func (f *fields) takeIf(present bool, n int) {
	if present {
		f.take(n)
	}
}

// padded takes n bytes, and the padding up to a multiple of 8.
func (f *fields) padded(n uint64) []byte {
	data := f.bytes(n)
	f.bytes(-n % 8)
	return data
}

func (f *fields) uint(size int) uint64 {
	var n uint64
	for i, b := range f.take(size) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (f *fields) length() uint64  { return f.uint(f.lengthSize) }
func (f *fields) address() uint64 { return f.orUndefined(f.offsetSize) }

// orUndefined takes a number in which all ones, at any size, mean undefined.
func (f *fields) orUndefined(size int) uint64 {
	if n := f.uint(size); n != undefined>>(64-8*size) {
		return n
	}
	return undefined
}

// name takes a text and the zero that ends it.
func (f *fields) name(isPadded bool) string {
	text := untilZero(f.data[f.at:])
	if n := uint64(len(text) + 1); isPadded {
		f.padded(n)
	} else {
		f.bytes(n)
	}
	return text
}

// version takes a structure's version, which must lie in the range given.
func (f *fields) version(oldest, newest uint64) (uint64, error) {
	version := f.uint(1)
	if !f.overrun && (version < oldest || version > newest) {
		return 0, fault.Unsupported("the %s has the unknown version %d", f.what, version)
	}
	return version, f.err()
}

func untilZero(data []byte) string {
	text, _, _ := bytes.Cut(data, []byte{0})
	return string(text)
}

// bytesFor returns the size of a field that must hold numbers up to n.
func bytesFor(n uint64) int { return (bits.Len64(n) + 7) / 8 }
