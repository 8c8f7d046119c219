package array

import (
	"cmp"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Boxes says where the pieces of a tensor lie in it. There may be millions, so they share one slice.
type Boxes struct {
	Shape tensor.Shape // of the whole
	sides []int64      // for each box its start, and then its size, in elements
	count int
}

// Add adds the next box. [Assemble] checks it.
func (b *Boxes) Add(start, size []int64) {
	if len(start) != len(b.Shape) || len(size) != len(b.Shape) {
		start = slices.Repeat([]int64{-1}, len(b.Shape))
		size = start
	}
	b.sides = append(b.sides, start...)
	b.sides = append(b.sides, size...)
	b.count++
}

// Grow reserves memory for count more boxes.
func (b *Boxes) Grow(count int) { b.sides = slices.Grow(b.sides, 2*len(b.Shape)*count) }

// Len returns the number of boxes.
func (b *Boxes) Len() int { return b.count }

// At returns box i. The caller must not change it.
func (b *Boxes) At(i int) (start, size tensor.Shape) {
	rank := len(b.Shape)
	sides := b.sides[2*rank*i:]
	return sides[:rank:rank], sides[rank : 2*rank : 2*rank]
}

// slabs is a node of the index. It cuts a region along one axis wherever a box begins or ends,
// and each slab is then cut along the next axis.
type slabs struct {
	ends []int64
	// children has, for each slab, the box that fills it, or else ^i if it is cut further by nodes[i].
	children []int32
}

// A boxIndex finds the box that holds an element.
type boxIndex struct {
	*Boxes
	nodes  []slabs
	root   int32 // a box or a node, like an element of children
	budget int   // how many more visits of boxes building the index may take
}

// indexBoxes fails unless the boxes cover the shape exactly once. The shape must have elements.
func indexBoxes(b *Boxes) (*boxIndex, error) {
	if b.count > math.MaxInt32/2 {
		return nil, fault.Unsupported("it has %d pieces, over the limit of %d", b.count, math.MaxInt32/2)
	}
	all := make([]int32, 0, b.count)
	for i := range b.count {
		start, size := b.At(i)
		if slices.Contains(size, 0) {
			continue // its start can lie past the end
		}
		for axis, length := range b.Shape {
			if start[axis] < 0 || size[axis] < 0 || size[axis] > length-start[axis] {
				return nil, fault.Malformed("its piece of shape %v at %v lies outside its shape %v",
					size, start, b.Shape)
			}
		}
		all = append(all, int32(i))
	}
	// In a grid, each box is looked at once for each axis. Boxes that are staggered are cut into many slabs.
	x := &boxIndex{Boxes: b, budget: 1<<20 + 16*len(all)*len(b.Shape)}
	var err error
	x.root, err = x.cut(all, make(tensor.Shape, 0, len(b.Shape)))
	return x, err
}

// cut indexes the boxes that overlap the slab which starts at corner, and returns its box or node.
// corner has a coordinate for each axis that has been cut so far.
func (x *boxIndex) cut(boxes []int32, corner tensor.Shape) (int32, error) {
	axis := len(corner)
	switch {
	case len(boxes) == 0:
		element := slices.Concat(corner, make(tensor.Shape, len(x.Shape)-axis))
		return 0, fault.Malformed("no piece holds its element %v", element)
	case len(boxes) == 1 && slices.Equal(x.sizeOf(boxes[0])[axis:], x.Shape[axis:]):
		return boxes[0], nil
	case axis == len(x.Shape):
		return 0, fault.Malformed("two pieces hold its element %v", corner)
	}
	start := func(box int32) int64 { return x.sides[2*len(x.Shape)*int(box)+axis] }
	end := func(box int32) int64 { return start(box) + x.sizeOf(box)[axis] }
	slices.SortFunc(boxes, func(a, b int32) int { return cmp.Compare(start(a), start(b)) })
	var s slabs
	var inside []int32
	for at := int64(0); at < x.Shape[axis]; at = s.ends[len(s.ends)-1] {
		inside = slices.DeleteFunc(inside, func(box int32) bool { return end(box) <= at })
		for len(boxes) > 0 && start(boxes[0]) == at {
			inside = append(inside, boxes[0])
			boxes = boxes[1:]
		}
		x.budget -= len(inside)
		if x.budget < 0 {
			return 0, fault.Unsupported("its %d pieces are cut too irregularly to index", x.count)
		}
		next := x.Shape[axis]
		if len(boxes) > 0 {
			next = start(boxes[0])
		}
		for _, box := range inside {
			next = min(next, end(box))
		}
		child, err := x.cut(inside, append(corner, at))
		if err != nil {
			return 0, err
		}
		s.ends = append(s.ends, next)
		s.children = append(s.children, child)
	}
	x.nodes = append(x.nodes, slabs{slices.Clone(s.ends), slices.Clone(s.children)})
	return ^int32(len(x.nodes) - 1), nil
}

func (x *boxIndex) sizeOf(box int32) tensor.Shape {
	_, size := x.At(int(box))
	return size
}

// locate returns the box that holds an element, its position in that box, and how many elements from
// it on are contiguous both there and in the whole. at is scratch space for its coordinates.
func (x *boxIndex) locate(element int64, at []int64) (box int, position, run int64) {
	for axis := len(at) - 1; axis >= 0; axis-- {
		at[axis], element = element%x.Shape[axis], element/x.Shape[axis]
	}
	node := x.root
	for axis := 0; node < 0; axis++ {
		s := &x.nodes[^node]
		node = s.children[PieceAt(s.ends, at[axis])]
	}
	start, size := x.At(int(node))
	stride, isRun := int64(1), true
	for axis := len(at) - 1; axis >= 0; axis-- {
		position += (at[axis] - start[axis]) * stride
		stride *= size[axis]
		if isRun {
			run = stride - position
			isRun = size[axis] == x.Shape[axis] // only a box that spans this axis stays contiguous along the next
		}
	}
	if len(at) == 0 {
		run = 1
	}
	return int(node), position, run
}
