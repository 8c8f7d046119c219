package gguf

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	bufferSize = 32 << 10
	arenaSize  = 8 << 10
)

// reader reads a header's fields in order. It keeps its first error, and gives zeros from then on.
type reader struct {
	source       *bufio.Reader
	order        binary.ByteOrder
	offset, size int64
	values       uint64          // counted against valueLimit
	arena        strings.Builder // short strings share an allocation
	keys         []Key           // gathered unless nil
	err          error
}

func newReader(file tensor.File) *reader {
	source := bufio.NewReaderSize(io.NewSectionReader(file, 0, file.Size()), int(min(bufferSize, file.Size())))
	return &reader{source: source, order: binary.LittleEndian, size: file.Size()}
}

func (r *reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// claim checks a count from the file. It returns it if the rest of the file can hold that many things
// of at least width bytes each. Otherwise it fails, and returns 0.
func (r *reader) claim(count uint64, width int64, things string) int {
	if r.err == nil && count > uint64((r.size-r.offset)/width) {
		r.fail(fault.Truncated("it has %d bytes, too few for the %d %s that its header claims at byte %d",
			r.size, count, things, r.offset))
	}
	if r.err == nil {
		r.fail(limit.HeaderBytes.Check(uint64(r.offset) + count*uint64(width)))
	}
	if r.err != nil {
		return 0
	}
	return int(count)
}

// next returns the next n bytes, at most bufferSize. They are valid until the next read, and nil after a failure.
func (r *reader) next(n int) []byte {
	if r.err == nil && int64(n) > r.size-r.offset {
		r.fail(fault.Truncated("it has %d bytes, and ends in the middle of its header", r.size))
	}
	if r.err != nil {
		return nil
	}
	data, err := r.source.Peek(n)
	if err != nil {
		r.fail(fmt.Errorf("reading the header at byte %d: %w", r.offset, err))
		return nil
	}
	_, _ = r.source.Discard(n) // they are in the buffer
	r.offset += int64(n)
	return data
}

func (r *reader) unsigned(width int64) uint64 {
	switch data := r.next(int(width)); len(data) {
	case 1:
		return uint64(data[0])
	case 2:
		return uint64(r.order.Uint16(data))
	case 4:
		return uint64(r.order.Uint32(data))
	case 8:
		return r.order.Uint64(data)
	}
	return 0
}

func (r *reader) uint32() uint32 { return uint32(r.unsigned(4)) }
func (r *reader) uint64() uint64 { return r.unsigned(8) }

// text reads a string of at most maxLength bytes.
func (r *reader) text(maxLength limit.Limit) string {
	claimed := r.uint64()
	length := r.claim(claimed, 1, "bytes of text")
	r.fail(maxLength.Check(claimed))
	if r.err != nil {
		return ""
	}
	if r.arena.Cap()-r.arena.Len() < length {
		r.arena.Reset()
		r.arena.Grow(max(length, arenaSize))
	}
	start := r.arena.Len()
	for ; length > 0 && r.err == nil; length -= bufferSize {
		r.arena.Write(r.next(min(length, bufferSize)))
	}
	return r.arena.String()[start:]
}
