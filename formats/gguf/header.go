package gguf

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

const (
	minHeaderBytes = 4 + 4 + 8 + 8
	minRecordBytes = minStringBytes + 4 + 4 + 8
	// No sum of a header's length, an offset, a size and their padding overflows below this.
	maxExtent = 1 << 61
)

// header is the parsed header of one file.
type header struct {
	file      tensor.File
	version   uint32
	bigEndian bool
	metadata  map[string]any
	keys      []Key    // nil unless they were asked for
	records   []record // by offset
	length    int64    // without the padding
	alignment int64
}

// record is one row of the table of tensors.
type record struct {
	name     string
	shape    tensor.Shape
	dtype    tensor.DType
	offset   int64 // from the start of the data
	size     int64 // 0 for an unknown type
	position int   // in the table
}

func readHeader(file tensor.File, withKeys bool) (*header, error) {
	r, h := newReader(file), &header{file: file}
	if withKeys {
		r.keys = []Key{}
	}
	start := r.next(len(Magic))
	if r.err == nil && string(start) != Magic {
		return nil, fault.Malformed("not a GGUF file: it starts with %q", start)
	}
	// Only the version shows the byte order.
	h.version = r.uint32()
	if h.version&0xFFFF == 0 {
		h.version = bits.ReverseBytes32(h.version)
		h.bigEndian = true
		r.order = binary.BigEndian
	}
	if r.err == nil && h.version == 1 {
		return nil, fault.Unsupported("GGUF version 1 is not supported, only 2 and 3; " +
			"convert the original model with a current llama.cpp")
	}
	if r.err == nil && h.version != 2 && h.version != 3 {
		return nil, fault.Unsupported("GGUF version %d is not supported, only 2 and 3", h.version)
	}
	tensors := r.uint64()
	pairs := r.uint64()
	var err error
	if h.metadata, err = r.metadata(pairs); err != nil {
		return nil, err
	}
	if h.alignment, err = Alignment(h.metadata); err != nil {
		return nil, err
	}
	if h.records, err = r.records(tensors); err != nil {
		return nil, err
	}
	h.length = r.offset
	h.keys = r.keys
	return h, nil
}

func (r *reader) records(count uint64) ([]record, error) {
	n := r.claim(count, minRecordBytes, "tensors")
	r.fail(limit.Tensors.Check(count))
	if r.err != nil {
		return nil, r.err
	}
	records := make([]record, 0, n)
	for len(records) < n {
		name := r.text(limit.NameBytes)
		if r.err != nil {
			break
		}
		records = append(records, r.record(name, len(records)))
		if r.err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, r.err)
		}
	}
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.offset, b.offset), cmp.Compare(a.size, b.size))
	})
	return records, r.err
}

func (r *reader) record(name string, position int) record {
	rank := uint64(r.uint32())
	r.fail(limit.Rank.Check(rank))
	shape := make(tensor.Shape, r.claim(rank, 8, "dimensions"))
	for i := range slices.Backward(shape) {
		shape[i] = int64(r.uint64())
	}
	dtype := dtypeOf(r.uint32())
	offset := r.uint64()
	_, valid := shape.Elements()
	_, known := dtype.Block()
	size, sized := dtype.Size(shape)
	if !valid || known && !sized || size > maxExtent || offset > maxExtent {
		r.fail(fault.Malformed("the shape %v or the offset %d overflows", shape, offset))
	}
	return record{name: name, shape: shape, dtype: dtype, offset: int64(offset), size: size, position: position}
}

// Alignment returns the alignment of the tensors in a file with this metadata.
func Alignment(metadata map[string]any) (int64, error) {
	alignment, err := setting(metadata, AlignmentKey, defaultAlignment)
	if err == nil && alignment == 0 {
		err = fault.Malformed("%s is 0", AlignmentKey)
	}
	return alignment, err
}

func padded(length, alignment int64) int64 { return (length + alignment - 1) / alignment * alignment }
