package zarr

import (
	"iter"
	"slices"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

// cells returns how many chunks lie along each axis of a region.
func cells(region, chunk tensor.Shape) tensor.Shape {
	counts := make(tensor.Shape, len(region))
	for axis, length := range region {
		if length > 0 {
			counts[axis] = (length-1)/max(chunk[axis], 1) + 1
		}
	}
	return counts
}

// eachCell gives the coordinates of a grid's cells in C order, in a slice that it reuses.
func eachCell(counts tensor.Shape) iter.Seq[[]int64] {
	return func(yield func([]int64) bool) {
		total, _ := counts.Elements()
		for cell := make([]int64, len(counts)); total > 0 && yield(cell); total-- {
			for axis := len(cell) - 1; axis >= 0; axis-- {
				cell[axis]++
				if cell[axis] < counts[axis] {
					break
				}
				cell[axis] = 0
			}
		}
	}
}

// Chunks returns the number of chunks.
func (a *Array) Chunks() int64 {
	count, _ := cells(a.Shape, a.chunks.shape).Elements()
	return count
}

// Keys gives the key of each chunk, beneath the array's name, in C order.
func (a *Array) Keys(yield func(string) bool) {
	var key []byte
	for cell := range eachCell(cells(a.Shape, a.chunks.shape)) {
		key = append(key[:0], a.prefix...)
		for _, index := range cell {
			if len(key) > 0 {
				key = append(key, a.separator...)
			}
			key = strconv.AppendInt(key, index, 10)
		}
		if len(key) == 0 {
			key = append(key, '0') // the key of a scalar
		}
		if !yield(string(key)) {
			return
		}
	}
}

// inBytes returns shape with its last axis counted in bytes, so that all types can be joined as uint8.
func (a *Array) inBytes(shape tensor.Shape) tensor.Shape {
	inBytes := slices.Clone(shape)
	if last := len(shape) - 1; last >= 0 {
		inBytes[last] *= a.kind.Width
		return inBytes
	}
	return tensor.Shape{a.kind.Width}
}

// join assembles the bytes of a region from a grid of chunks.
// piece returns the bytes of the i-th chunk, which lies at cell, cropped to the size that is within the region.
func (a *Array) join(region, chunk tensor.Shape, piece func(i int, cell, size tensor.Shape) *array.Array) *array.Array {
	counts := cells(region, chunk)
	boxes := &array.Boxes{Shape: a.inBytes(region)}
	whole := a.inBytes(region)
	step := a.inBytes(chunk)
	start, size := make(tensor.Shape, len(whole)), slices.Clone(whole)
	for cell := range eachCell(counts) {
		for axis, index := range cell {
			start[axis] = index * step[axis]
			size[axis] = min(step[axis], whole[axis]-start[axis])
		}
		boxes.Add(start, size)
	}
	return array.Assemble(tensor.Uint8, boxes, func(i int) *array.Array {
		start, bytes := boxes.At(i)
		cell, size := make(tensor.Shape, len(region)), make(tensor.Shape, len(region))
		for axis := range cell {
			cell[axis] = start[axis] / step[axis]
			size[axis] = min(chunk[axis], region[axis]-cell[axis]*chunk[axis])
		}
		return array.As(piece(i, cell, size), tensor.Uint8, bytes)
	})
}
