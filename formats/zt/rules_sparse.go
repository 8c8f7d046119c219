package zt

import (
	"math/bits"
	"math/rand/v2"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

func (r dataRules) checkCSR(t *tensor.Tensor, open opener) error {
	if len(t.Shape) != 2 {
		return fault.Malformed("a CSR tensor must be a matrix, not of shape %s", t.Shape)
	}
	indptr, err := openIndices(t, partIndptr, open)
	if err != nil {
		return err
	}
	columns, err := openIndices(t, partIndices, open)
	if err != nil {
		return err
	}
	ends, column := indptr.from(0), columns.from(0)
	start := int64(0)
	for i := range indptr.count {
		end, err := ends.next()
		switch {
		case err != nil:
			return err
		case i == 0 && end != 0:
			return fault.Malformed("indptr must start at 0, but starts at %d", end)
		case end < start:
			return fault.Malformed("indptr must never fall, but indptr[%d] is %d after %d", i, end, start)
		case end > columns.count || i == indptr.count-1 && end != columns.count:
			return fault.Malformed("indptr must end at the number of values, %d, but indptr[%d] is %d",
				columns.count, i, end)
		}
		if err := r.checkRow(&column, start, end, t.Shape[1]); err != nil {
			return err
		}
		start = end
	}
	return nil
}

func (r dataRules) checkRow(columns *indexReader, start, end, length int64) error {
	previous := int64(-1)
	for i := start; i < end; i++ {
		column, err := columns.next()
		switch {
		case err != nil:
			return err
		case column < 0 || column >= length:
			return fault.Malformed("a column must be one of the %d, but indices[%d] is %d", length, i, column)
		case r.distinctCells && column <= previous:
			return fault.Malformed("columns must rise within a row, but indices[%d] is %d after %d",
				i, column, previous)
		}
		previous = column
	}
	return nil
}

// cellsPerPass bounds the memory of the search for a repeated cell: 8 bytes each.
const cellsPerPass = 1 << 22

func (r dataRules) checkCOO(t *tensor.Tensor, open opener) error {
	coords, err := openIndices(t, partCoords, open)
	if err != nil || len(t.Shape) == 0 {
		return err
	}
	c := cells{coords: coords, shape: t.Shape, count: coords.count / int64(len(t.Shape))}
	rising, previous := true, int64(-1)
	err = c.each(func(_, cell int64) error {
		rising = rising && cell > previous
		previous = cell
		return nil
	})
	if err != nil || rising || !r.distinctCells {
		return err
	}
	return c.checkDistinct()
}

// cells are the positions of the count values of a COO tensor.
type cells struct {
	coords indices
	shape  tensor.Shape
	count  int64
}

// each checks the coordinates of every value, and visits its cell as a flat index in C order.
func (c cells) each(visit func(i, cell int64) error) error {
	axes := make([]indexReader, len(c.shape))
	for axis := range axes {
		axes[axis] = c.coords.from(int64(axis) * c.count)
	}
	for i := range c.count {
		cell := int64(0)
		for axis, length := range c.shape {
			index, err := axes[axis].next()
			if err != nil {
				return err
			}
			if index < 0 || index >= length {
				return fault.Malformed("a coordinate must lie in shape %s, but coords[%d, %d] is %d",
					c.shape, axis, i, index)
			}
			cell = cell*length + index
		}
		if err := visit(i, cell); err != nil {
			return err
		}
	}
	return nil
}

// checkDistinct looks for a repeated cell in limited memory. Each pass collects and sorts one bucket of the cells.
// A random hash picks the bucket, so that no file can force many different cells into one.
func (c cells) checkDistinct() error {
	passes, multiplier := uint64(c.count/cellsPerPass+1), rand.Uint64()|1
	bucket := make([]int64, 0, min(c.count, cellsPerPass+cellsPerPass/8))
	for pass := range passes {
		bucket = bucket[:0]
		err := c.each(func(_, cell int64) (err error) {
			if hashed, _ := bits.Mul64(uint64(cell)*multiplier, passes); hashed == pass {
				if len(bucket) == cap(bucket) {
					err = c.checkBucket(bucket) // a full bucket almost certainly holds repeats
				}
				if err == nil {
					bucket = append(bucket, cell)
				}
			}
			return err
		})
		if err == nil {
			err = c.checkBucket(bucket)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c cells) checkBucket(bucket []int64) error {
	slices.Sort(bucket)
	for i := 1; i < len(bucket); i++ {
		if bucket[i] == bucket[i-1] {
			return c.locateRepeat(bucket[i])
		}
	}
	return nil
}

func (c cells) locateRepeat(repeated int64) error {
	first := int64(-1)
	return c.each(func(i, cell int64) error {
		if cell != repeated {
			return nil
		}
		if first >= 0 {
			return fault.Malformed("no cell may stand twice, but values %d and %d have the same coords", first, i)
		}
		first = i
		return nil
	})
}
