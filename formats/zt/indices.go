package zt

import (
	"bufio"
	"encoding/binary"
	"io"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

var (
	signedIndices   = []tensor.DType{tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64}
	unsignedIndices = []tensor.DType{tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64}
)

// indices is an opened part of integers.
type indices struct {
	data         *io.SectionReader
	width, count int64
	signed       bool
}

func openIndices(t *tensor.Tensor, name string, open opener) (indices, error) {
	part := find(t, name)
	if part == nil {
		return indices{}, fault.Malformed("a %s tensor needs the part %q", t.Layout, name)
	}
	signed := slices.Contains(signedIndices, part.DType)
	if !signed && !slices.Contains(unsignedIndices, part.DType) {
		return indices{}, fault.Malformed("part %q must hold integers, not %.40q", name, part.DType)
	}
	data, err := open(part)
	return indices{data: data, width: width(part.DType), count: part.Size / width(part.DType), signed: signed}, err
}

// An indexReader reads integers in order.
type indexReader struct {
	indices
	buffer *bufio.Reader
}

func (x indices) from(first int64) indexReader {
	rest := io.NewSectionReader(x.data, first*x.width, (x.count-first)*x.width)
	return indexReader{x, bufio.NewReaderSize(rest, int(min(scanBytes, rest.Size())))}
}

// next returns the next index. One that overflows int64 becomes math.MaxInt64, which is out of range for any shape.
func (r *indexReader) next() (int64, error) {
	stored, err := r.buffer.Peek(int(r.width))
	if err != nil {
		return 0, err
	}
	var word [8]byte
	copy(word[:], stored)
	value := binary.LittleEndian.Uint64(word[:])
	_, err = r.buffer.Discard(len(stored))
	if spare := 64 - 8*r.width; r.signed {
		return int64(value<<spare) >> spare, err
	}
	return int64(min(value, math.MaxInt64)), err
}
