package gguf

import (
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/codec"
	"tensorfs/internal/fault"
)

// The gguf package still gives a q8_1 block the 40 bytes that it had with float32 scales.
const oldQ81Bytes = 40

func (h *header) appendTensors(tensors []tensor.Tensor) []tensor.Tensor {
	parts := make([]tensor.Part, len(h.records))
	for i, r := range h.records {
		part := &parts[i]
		*part = h.locate(r)
		t := tensor.Tensor{Name: r.name, DType: part.DType, Shape: r.shape, Layout: tensor.Dense, Parts: parts[i : i+1 : i+1]}
		if h.bigEndian && part.Err == nil && hasByteOrder(r.dtype) {
			if block, _ := r.dtype.Block(); block.Elements == 1 {
				part.Steps = []tensor.Step{codec.Swap(part.Size, block.Bytes)}
			} else {
				// The gguf package's converter swaps a block's scales and its writer does not, so no swap is right for both.
				t.Attributes = map[string]any{"byte_order": "big"}
			}
		}
		tensors = append(tensors, t)
	}
	return tensors
}

// locate finds a tensor's stored bytes, or says why they cannot be served.
func (h *header) locate(r record) tensor.Part {
	part := tensor.Part{DType: r.dtype, Shape: r.shape, File: h.file, Offset: padded(h.length, h.alignment) + r.offset}
	next := sort.Search(len(h.records), func(i int) bool { return h.records[i].offset > r.offset })
	room, isLast := h.file.Size()-part.Offset, next == len(h.records)
	if !isLast {
		room = h.records[next].offset - r.offset
	}
	block, known := r.dtype.Block()
	switch {
	case !known:
		part.Err = fault.Unsupported("%s is not a type that this version knows, so the tensor's length is unknown", r.dtype)
	case rowLength(r.shape)%block.Elements != 0:
		part.Err = fault.Malformed("its rows of %d elements do not fill %s blocks of %d", rowLength(r.shape), r.dtype, block.Elements)
	case r.size == 0:
		part.Offset = min(part.Offset, h.file.Size()) // the padding before it may be left out
	case r.offset%h.alignment != 0:
		part.Err = fault.Malformed("its offset %d is not a multiple of the alignment, %d", r.offset, h.alignment)
	case r.size > room && !isLast: // forks of ggml give some type numbers other meanings
		part.Err = fault.Malformed("%s %v takes %d bytes, but the next tensor starts after %d", r.dtype, r.shape, r.size, room)
	default:
		part.Size = r.size
		if old := r.size / block.Bytes * oldQ81Bytes; r.dtype == "q8_1" && old <= room && padded(r.size, h.alignment) < room {
			part.DType, part.Size = tensor.Unknown("q8_1"), old
		}
		part.Length = part.Size
	}
	return part
}

func rowLength(shape tensor.Shape) int64 {
	if len(shape) == 0 {
		return 1
	}
	return shape[len(shape)-1]
}
