package gguf

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

func (h *header) appendTensors(tensors []tensor.Tensor, types map[tensor.DType]evidence) []tensor.Tensor {
	parts := make([]tensor.Part, len(h.records))
	for i, r := range h.records {
		part := &parts[i]
		*part = h.locate(r, types[r.dtype])
		t := tensor.Tensor{Name: r.name, DType: part.DType, Shape: r.shape, Layout: tensor.Dense,
			Parts: parts[i : i+1 : i+1]}
		if h.bigEndian && part.Err == nil && hasByteOrder(r.dtype) {
			if block, _ := r.dtype.Block(); block.Elements == 1 {
				part.Steps = []tensor.Step{codec.Swap(part.Size, block.Bytes)}
			} else {
				// The gguf package's converter swaps a block's scales and its writer does not, so no swap is right for
				// both.
				t.Attributes = map[string]any{"byte_order": "big"}
			}
		}
		tensors = append(tensors, t)
	}
	return tensors
}

// locate finds a tensor's stored bytes, or says why they cannot be served.
func (h *header) locate(r record, e evidence) tensor.Part {
	part := tensor.Part{DType: r.dtype, Shape: r.shape, File: h.file, Offset: h.start(r), Err: h.checkRecord(r)}
	oldSize, isOld := h.hasOldQ81Blocks(r)
	switch {
	case part.Err != nil:
	case r.size == 0:
		part.Offset = min(part.Offset, h.file.Size()) // the padding before it may be left out
	case isOld:
		part.DType = tensor.Unknown("q8_1")
		part.Size = oldSize
	default:
		part.Err = h.checkSpace(r, e)
		if part.Err == nil {
			part.Size = r.size
		}
	}
	part.Length = part.Size
	return part
}

func (h *header) checkRecord(r record) error {
	block, known := r.dtype.Block()
	switch {
	case !known:
		return fault.Unsupported("%s is not a type that this version knows, so the tensor's length is unknown", r.dtype)
	case RowLength(r.shape)%block.Elements != 0:
		return fault.Malformed("its rows of %d elements do not fill %s blocks of %d",
			RowLength(r.shape), r.dtype, block.Elements)
	case r.size > 0 && r.offset%h.alignment != 0:
		return fault.Malformed("its offset %d is not a multiple of the alignment, %d", r.offset, h.alignment)
	}
	return nil
}

// RowLength returns the length of the last axis, which blocks must fill.
func RowLength(shape tensor.Shape) int64 {
	if len(shape) == 0 {
		return 1
	}
	return shape[len(shape)-1]
}
