package torch

import (
	"math"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
)

// storage is a torch storage, of which tensors are views. It is size bytes at offset in region.
type storage struct {
	region       region
	offset, size int64
	element      *element
	bigEndian    bool
}

// parseStorage reads a persistent id: ("storage", class, key, device, elements).
func parseStorage(id pickle.Value) (s *storage, key string, err error) {
	fields, _ := pickle.Items(id)
	if pickle.Str(at(fields, 0)) != "storage" {
		return nil, "", fault.Unsupported("its pickle refers to an outside object that is no storage")
	}
	e := elementOf(at(fields, 1))
	key = pickle.Str(at(fields, 2))
	count := natural(at(fields, 4))
	size, ok := tensor.Shape{count, e.width}.Elements()
	if !ok {
		return nil, "", fault.Malformed("the storage %.100q has an impossible size", key)
	}
	return &storage{size: size, element: e}, key, nil
}

// whole describes a storage that was saved without a tensor.
func (s *storage) whole() (tensor.Part, error) {
	count := s.size / max(s.element.width, 1)
	v := view{storage: s, element: s.element, shape: tensor.Shape{count}, strides: []int64{1}}
	return v.part()
}

// at returns a value, or nil past the end.
func at(values []pickle.Value, i int) pickle.Value {
	if i < len(values) {
		return values[i]
	}
	return nil
}

// natural returns an integer, or a negative number for any other value.
func natural(v pickle.Value) int64 {
	if n, ok := v.(int64); ok {
		return n
	}
	return math.MinInt64
}

// Shape reads a shape or strides: a tuple or a torch.Size of integers that are not negative.
func Shape(v pickle.Value) (tensor.Shape, error) {
	if size, ok := v.(*pickle.Object); ok && pickle.Name(size.Class) == "torch.Size" {
		v = at(size.Args, 0)
	}
	items, ok := pickle.Items(v)
	if !ok {
		return nil, fault.Malformed("its shape or strides are no tuple")
	}
	if err := limit.Rank.Check(uint64(len(items))); err != nil {
		return nil, err
	}
	numbers := make([]int64, len(items))
	for i, item := range items {
		numbers[i] = natural(item)
		if numbers[i] < 0 {
			return nil, fault.Malformed("a dimension or a stride is negative or no 64-bit integer")
		}
	}
	return numbers, nil
}
