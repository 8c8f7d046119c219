package onnx

import (
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/internal/fault"
)

// A key is a field's number, shifted left by three, and one of these wire types.
// A known number with another type matches no case and is skipped, as in protobuf.
const (
	varint    = uint64(protowire.VarintType)
	fixed64   = uint64(protowire.Fixed64Type)
	delimited = uint64(protowire.BytesType)
	fixed32   = uint64(protowire.Fixed32Type)
	wireMask  = 7
)

// span is a range of bytes.
type span struct{ start, end int64 }

func (s span) size() int64 { return s.end - s.start }

// field is one key and where its value lies.
type field struct {
	span
	key    uint64
	keyAt  int64
	number uint64 // the value of a varint
}

// holds reports whether f belongs to the repeated field of that key, packed or not.
func (f field) holds(key uint64) bool { return f.key == key || f.key == key&^wireMask|delimited }

// The window starts small after a skipped payload, and doubles while reads follow each other.
const (
	minWindow = 256
	maxWindow = 64 << 10
)

// reader walks protobuf messages by offset. After the first error, which it keeps, it yields nothing.
type reader struct {
	src      io.ReaderAt
	size     int64
	window   []byte
	windowAt int64
	err      error
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// peek returns at least n bytes from offset at, or fewer at the end of the source. They are valid until the next call.
func (r *reader) peek(at, n int64) []byte {
	n = min(n, r.size-at)
	held := int64(len(r.window))
	if r.err != nil || n <= 0 {
		return nil
	}
	if at >= r.windowAt && at+n <= r.windowAt+held {
		return r.window[at-r.windowAt:]
	}
	length := int64(minWindow)
	if at >= r.windowAt && at <= r.windowAt+held {
		length = min(max(2*held, minWindow), maxWindow)
	}
	length = min(max(length, n), r.size-at)
	if int64(cap(r.window)) < length {
		r.window = make([]byte, length)
	}
	r.window, r.windowAt = r.window[:length], at
	if got, err := r.src.ReadAt(r.window, at); got < len(r.window) {
		if errors.Is(err, io.EOF) {
			err = fault.Changed("it ended at byte %d while it was being read", at+int64(got))
		}
		r.fail(err)
		return nil
	}
	return r.window
}

// message is a sequence of fields. Only the outermost one can be truncated by the end of the file, because every other
// lies within a length that was already checked.
type message struct {
	span
	outermost bool
}

func (r *reader) fields(s span) iter.Seq[field] { return r.walk(message{span: s}) }

func (r *reader) walk(m message) iter.Seq[field] {
	return func(yield func(field) bool) {
		for at := m.start; at < m.end; {
			f := r.field(at, m)
			if r.err != nil || !yield(f) {
				return
			}
			at = f.end
		}
	}
}

func (r *reader) field(at int64, m message) field {
	f := field{keyAt: at}
	f.key, f.start = r.varint(at, m)
	var length uint64
	switch wire := f.key & wireMask; {
	case f.key>>3 == 0 || f.key>>3 > uint64(protowire.MaxValidNumber):
		r.fail(fault.Malformed("no protobuf field starts at byte %d", at))
	case wire == varint:
		f.number, f.end = r.varint(f.start, m)
		return f
	case wire == delimited:
		length, f.start = r.varint(f.start, m)
	case wire == fixed32:
		length = 4
	case wire == fixed64:
		length = 8
	default:
		r.fail(fault.Malformed("the field at byte %d has wire type %d, which ONNX does not use", at, wire))
	}
	f.end = f.start + int64(length)
	switch {
	case length <= uint64(m.end-f.start):
	case m.outermost && length <= uint64(math.MaxInt64-f.start):
		r.fail(fault.TooShort(m.end, f.end))
	default:
		r.fail(fault.Malformed("the field at byte %d claims %d bytes, more than its message has", at, length))
	}
	return f
}

func (r *reader) varint(at int64, m message) (value uint64, next int64) {
	data := r.peek(at, binary.MaxVarintLen64)
	data = data[:min(int64(len(data)), m.end-at)]
	value, n := protowire.ConsumeVarint(data)
	switch {
	case n > 0:
		return value, at + int64(n)
	case m.outermost && len(data) < binary.MaxVarintLen64:
		r.fail(fault.Truncated("it ends inside a field, at %d bytes", m.end))
	default:
		r.fail(fault.Malformed("the varint at byte %d is unfinished or too long", at))
	}
	return 0, at
}

// varints yields the numbers that lie back to back in s.
func (r *reader) varints(s span) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for at := s.start; at < s.end; {
			var value uint64
			value, at = r.varint(at, message{span: s})
			if r.err != nil || !yield(value) {
				return
			}
		}
	}
}
