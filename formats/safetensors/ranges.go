package safetensors

import (
	"cmp"
	"encoding/binary"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// measure sets the part's Size, and its Err if the byte range does not fit.
// A shape whose size overflows cannot even be listed, so it is an error for the whole file.
func measure(part *tensor.Part) error {
	elements, valid := part.Shape.Elements()
	block, known := part.DType.Block()
	part.Size = max(part.Length, 0)
	if known {
		part.Size, valid = part.DType.Size(part.Shape)
	}
	switch {
	case !valid:
		return fault.Malformed("tensor %.200q: the shape %s is too large for any file", part.Name, part.Shape)
	case part.Length < 0:
		part.Err = fault.Malformed("its %s [%d, %d] end before they begin",
			offsetsKey, part.Offset, part.Offset+part.Length)
		part.Offset, part.Length = 0, 0
	case known && elements%block.Elements != 0:
		part.Err = fault.Malformed("%d elements of %s do not fill whole bytes", elements, part.DType)
	case part.Length != part.Size:
		part.Err = fault.Malformed("%s of shape %s takes %d bytes, but its %s span %d",
			part.DType, part.Shape, part.Size, offsetsKey, part.Length)
	}
	return nil
}

// refuseOverlaps sets an error on each tensor whose bytes overlap a different range. One of the two ranges is wrong,
// and there is no telling which. Equal ranges are tied tensors, and are allowed.
func refuseOverlaps(tensors []tensor.Tensor) {
	type span struct {
		begin, end int64
		owner      *tensor.Tensor
	}
	spans := make([]span, 0, len(tensors))
	for i := range tensors {
		if part := &tensors[i].Parts[0]; part.Err == nil && part.Length > 0 {
			spans = append(spans, span{begin: part.Offset, end: part.Offset + part.Length, owner: &tensors[i]})
		}
	}
	slices.SortFunc(spans, func(a, b span) int {
		if a.begin != b.begin {
			return cmp.Compare(a.begin, b.begin)
		}
		return cmp.Compare(a.end, b.end)
	})

	var furthest span // of the spans so far, the one that ends last
	for len(spans) > 0 {
		first, tied := spans[0], 1
		for tied < len(spans) && spans[tied].begin == first.begin && spans[tied].end == first.end {
			tied++
		}
		var other *tensor.Tensor
		if first.begin < furthest.end {
			other = furthest.owner
		} else if tied < len(spans) && spans[tied].begin < first.end {
			other = spans[tied].owner
		}
		if other != nil {
			err := fault.Malformed("its bytes overlap those of tensor %.200q", other.Name)
			for _, s := range spans[:tied] {
				s.owner.Parts[0].Err = err
			}
		}
		if first.end > furthest.end {
			furthest = first
		}
		spans = spans[tied:]
	}
}

// refuseSecondFile detects shards that were joined with cat. Otherwise the first would be taken for the whole model.
func refuseSecondFile(file tensor.File, end int64) error {
	var head [lengthBytes + 1]byte
	rest := file.Size() - end - lengthBytes
	if rest < 2 {
		return nil
	}
	if _, err := file.ReadAt(head[:], end); err != nil {
		return err
	}
	length := binary.LittleEndian.Uint64(head[:])
	if length >= 2 && length <= uint64(rest) && head[lengthBytes] == '{' {
		return fault.Malformed("a second safetensors file starts at byte %d; shards are not joined with cat, "+
			"but given by their folder or index", end)
	}
	return nil
}
