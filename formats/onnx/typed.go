package onnx

import (
	"encoding/binary"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// runs summarises a repeated field of numbers. A run is a packed list or a single value.
type runs struct {
	count, bytes int64 // bytes leaves out keys and lengths
	extent       span  // from the first key to the last value
	scattered    bool  // whether the runs are spread over several messages that protobuf merges into one
}

// add counts f, which is a field of the message at in.
func (r *runs) add(f field, in span) {
	if r.count == 0 {
		r.extent.start = f.keyAt
	}
	r.count++
	r.bytes += f.size()
	r.extent.end = f.end
	r.scattered = r.extent.start < in.start
}

// typed describes an array of a valid size that is stored as a repeated field.
func (p *parser) typed(kind dataType, shape tensor.Shape, stored runs) tensor.Part {
	size, _ := kind.size(shape)
	valueCount := kind.valueCount(shape)
	part := tensor.Part{
		DType: kind.dtype, Shape: shape, Size: size,
		File: p.file, Offset: stored.extent.start, Length: stored.extent.size(),
	}
	isVarint := kind.key&wireMask == varint
	fewest := (stored.bytes + binary.MaxVarintLen64 - 1) / binary.MaxVarintLen64
	switch {
	case isVarint && (valueCount < fewest || valueCount > stored.bytes), !isVarint && stored.bytes != size:
		part.Err = wrongLength(&part, stored.bytes)
	case size == 0, !isVarint && stored.count == 1:
		part.Offset, part.Length = stored.extent.end-size, size
	case stored.scattered:
		part.Err = fault.Unsupported("its values are spread over several protobuf messages")
	default:
		part.Steps = []tensor.Step{fieldStep{key: kind.key, bits: kind.bits, valueCount: valueCount, size: size}}
	}
	return part
}
