package model

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

// Ties holds, for each tensor, the position of the first one with the same stored bytes.
type Ties []uint32

// TiedTo reports whether tensor i is a further name for the bytes of an earlier
// one, and returns the first tensor that has those bytes.
func (t Ties) TiedTo(i int) (first int, tied bool) { return int(t[i]), int(t[i]) != i }

// FindTies compares where tensors are stored, and how computed ones are made. It reads no data.
func FindTies(tensors []tensor.Tensor) Ties {
	// The offset settles most comparisons without a visit to the tensor.
	type candidate struct {
		offset int64
		id     uint32
	}
	owners := make(Ties, len(tensors))
	candidates := make([]candidate, 0, len(tensors))
	var computed []uint32
	for i := range tensors {
		owners[i] = uint32(i)
		switch parts := skipEmpty(tensors[i].Parts); {
		case len(parts) == 1 && parts[0].Err == nil && parts[0].File == nil:
			computed = append(computed, uint32(i))
		case len(parts) > 0 && !slices.ContainsFunc(parts, isUnstored):
			candidates = append(candidates, candidate{offset: parts[0].Offset, id: uint32(i)})
		}
	}
	compare := func(x, y candidate) int {
		if x.offset != y.offset {
			return cmp.Compare(x.offset, y.offset)
		}
		return compareStorage(tensors[x.id].Parts, tensors[y.id].Parts)
	}
	slices.SortFunc(candidates, func(x, y candidate) int { return cmp.Or(compare(x, y), cmp.Compare(x.id, y.id)) })

	for i := 1; i < len(candidates); i++ {
		if compare(candidates[i-1], candidates[i]) == 0 {
			owners[candidates[i].id] = owners[candidates[i-1].id]
		}
	}
	owners.tieComputed(tensors, computed)
	return owners
}

// tieComputed compares keys only among tensors that start alike, as a key takes a pass over all of a tensor's pieces.
func (t Ties) tieComputed(tensors []tensor.Tensor, computed []uint32) {
	type start struct {
		file         tensor.File
		offset, size int64
	}
	partOf := func(i uint32) *tensor.Part { return &skipEmpty(tensors[i].Parts)[0] }
	alike := map[start][]uint32{}
	for _, i := range computed {
		if first := partOf(i).FirstExtent(); first != nil {
			id := start{file: first.File, offset: first.Offset, size: tensors[i].Size()}
			alike[id] = append(alike[id], i)
		}
	}
	for _, group := range alike {
		if len(group) == 1 {
			continue
		}
		owners := map[string]uint32{}
		for _, i := range group {
			key := array.Of(partOf(i)).Key()
			if _, seen := owners[key]; !seen {
				owners[key] = i
			}
			t[i] = owners[key]
		}
	}
}

// isUnstored reports whether a part lacks a known range of a file to share.
func isUnstored(part tensor.Part) bool {
	return part.Err != nil || part.Size > 0 && (part.File == nil || part.Length == 0)
}

func skipEmpty(parts []tensor.Part) []tensor.Part {
	for len(parts) > 0 && parts[0].Size == 0 && parts[0].Err == nil {
		parts = parts[1:]
	}
	return parts
}

// compareStorage orders tensors by where their non-empty parts are stored and how.
// Within a model, a file's name identifies it.
func compareStorage(x, y []tensor.Part) int {
	for ; ; x, y = x[1:], y[1:] {
		x, y = skipEmpty(x), skipEmpty(y)
		if len(x) == 0 || len(y) == 0 {
			return cmp.Compare(len(x), len(y))
		}
		order := cmp.Or(
			cmp.Compare(x[0].Offset, y[0].Offset),
			cmp.Compare(x[0].Length, y[0].Length),
			strings.Compare(x[0].File.Name(), y[0].File.Name()))
		if order == 0 {
			order = slices.CompareFunc(x[0].Steps, y[0].Steps,
				func(x, y tensor.Step) int { return strings.Compare(x.Key(), y.Key()) })
		}
		if order != 0 {
			return order
		}
	}
}
