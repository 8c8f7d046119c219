package zt

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
)

// relateSparseParts checks that a 1.x sparse tensor has an index for each value,
// and gives coords its shape of [rank, values].
func relateSparseParts(t *tensor.Tensor) {
	var index *tensor.Part
	perValue := int64(1)
	switch t.Layout {
	case tensor.SparseCSR:
		index = find(t, partIndices)
	case tensor.SparseCOO:
		index, perValue = find(t, partCoords), int64(len(t.Shape))
	}
	if !countable(index) || perValue == 0 {
		return
	}
	indexCount := index.Shape[0]
	count := indexCount / perValue
	if values := find(t, partValues); countable(values) {
		count = values.Shape[0]
	}
	if indexCount%perValue != 0 || indexCount/perValue != count {
		index.Err = fault.Malformed("it has %d indices for %d values, and needs %d for each",
			indexCount, count, perValue)
	} else if t.Layout == tensor.SparseCOO {
		index.Shape = tensor.Shape{perValue, count}
	}
}

func countable(part *tensor.Part) bool {
	if part == nil || part.Err != nil {
		return false
	}
	_, known := part.DType.Block()
	return known
}

// Indices in a 0.1 blob are uint64.
const indexWidth = 8

// splitSparseBlob describes the arrays that 0.1 packs into one blob, under the
// names that 1.x uses. It reports false if it does not recognise the blob's form.
func splitSparseBlob(t *tensor.Tensor, blob *tensor.Part) bool {
	valueWidth, rank := width(t.DType), int64(len(t.Shape))
	switch {
	case t.Layout == "sparsecoo" && rank > 0:
		// Records of one index for each axis, then the value.
		record := rank*indexWidth + valueWidth
		if blob.Size%record != 0 {
			return false
		}
		count := blob.Size / record
		t.Layout, t.Parts = tensor.SparseCOO, []tensor.Part{
			arrayInBlob(blob, partCoords, tensor.Uint64, 0, tensor.Shape{rank, count}, indexWidth, record),
			arrayInBlob(blob, partValues, t.DType, rank*indexWidth, tensor.Shape{count}, record),
		}
		return true
	case t.Layout == "sparsecsr" && rank == 2 && t.Shape[0] < blob.Size/indexWidth:
		// indptr, then indices, then values.
		pointers := t.Shape[0] + 1
		rest := blob.Size - pointers*indexWidth
		if rest%(indexWidth+valueWidth) != 0 {
			return false
		}
		count := rest / (indexWidth + valueWidth)
		t.Layout, t.Parts = tensor.SparseCSR, []tensor.Part{
			arrayInBlob(blob, partIndices, tensor.Uint64, pointers*indexWidth, tensor.Shape{count}, indexWidth),
			arrayInBlob(blob, partIndptr, tensor.Uint64, 0, tensor.Shape{pointers}, indexWidth),
			arrayInBlob(blob, partValues, t.DType, (pointers+count)*indexWidth, tensor.Shape{count}, valueWidth),
		}
		return true
	}
	return false
}

// arrayInBlob returns an array inside blob. Its stored bytes remain the whole blob,
// which is what the digest and the compression cover.
func arrayInBlob(
	blob *tensor.Part, name string, dtype tensor.DType, offset int64, shape tensor.Shape, strides ...int64,
) tensor.Part {
	part := *blob
	gather := codec.Gather(width(dtype), offset, shape, strides)
	part.Name = name
	part.DType = dtype
	part.Shape = shape
	part.Size = gather.Size()
	part.Steps = append(slices.Clip(blob.Steps), gather)
	return part
}
