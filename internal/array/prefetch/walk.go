package prefetch

import (
	"cmp"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
)

const (
	// maxStride lets a walk skip tensors, as a reader does that takes only the weights.
	maxStride = 4
	// maxWalks is how many readers are followed at once.
	maxWalks = 8
)

// An order is one way to go through a model.
type order struct {
	tensors   []int32 // the index of the tensor at each position
	positions []int32 // the position of each tensor
	walks     []walk  // least recent first
}

// A walk is a sequence of opens, each of a tensor that comes shortly after the last one in an order.
type walk struct {
	position int
	opens    int
	bytes    int64
}

// newOrders returns the distinct ones of three orders: as stored, by name (as ls and Python's sorted have it),
// and by layer, in which 2 comes before 10. tensors are sorted by name.
func newOrders(tensors []tensor.Tensor) []*order {
	firsts := make([]*tensor.Part, len(tensors))
	for i := range tensors {
		firsts[i] = firstExtent(&tensors[i])
	}
	inFile := func(a, b int32) int {
		x, y := firsts[a], firsts[b]
		if x == nil || y == nil {
			return cmp.Compare(a, b)
		}
		if x.File != y.File {
			return strings.Compare(x.File.Name(), y.File.Name())
		}
		return cmp.Or(cmp.Compare(x.Offset, y.Offset), cmp.Compare(a, b))
	}
	natural := func(a, b int32) int { return names.Compare(tensors[a].Name, tensors[b].Name) }

	var orders []*order
	for _, compare := range []func(a, b int32) int{inFile, cmp.Compare[int32], natural} {
		o := &order{tensors: make([]int32, len(tensors))}
		for i := range o.tensors {
			o.tensors[i] = int32(i)
		}
		slices.SortFunc(o.tensors, compare)
		if slices.ContainsFunc(orders, func(other *order) bool { return slices.Equal(other.tensors, o.tensors) }) {
			continue
		}
		o.positions = make([]int32, len(tensors))
		for position, i := range o.tensors {
			o.positions[i] = int32(position)
		}
		orders = append(orders, o)
	}
	return orders
}

// recordOpen records the opening of a tensor, and returns the walk that it continues or begins.
func (o *order) recordOpen(index int, size int64, strideLimit int) walk {
	next := walk{position: int(o.positions[index]), opens: 1, bytes: size}
	continued := -1
	for i, w := range o.walks {
		stride := next.position - w.position
		isLongest := continued < 0 || w.opens > o.walks[continued].opens
		if stride >= 0 && stride <= strideLimit && isLongest {
			continued = i
		}
	}
	switch {
	case continued >= 0 && o.walks[continued].position == next.position:
		return o.walks[continued]
	case continued >= 0:
		next.opens += o.walks[continued].opens
		next.bytes += o.walks[continued].bytes
		o.walks = slices.Delete(o.walks, continued, continued+1)
	case len(o.walks) == maxWalks:
		o.walks = slices.Delete(o.walks, 0, 1)
	}
	o.walks = append(o.walks, next)
	return next
}

func firstExtent(t *tensor.Tensor) *tensor.Part {
	if len(t.Parts) == 0 {
		return nil
	}
	return t.Parts[0].FirstExtent()
}
