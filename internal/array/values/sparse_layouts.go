package values

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

// A placement says where a sparse tensor's values go in the dense one. Its indices name entries, such as
// cells or blocks. Each entry takes the next rows * width values, as rows runs that lie rowStride apart.
type placement struct {
	stored                 *tensor.Part // the values
	rows, width, rowStride int64

	indices []*array.Array
	// walk checks the indices, and gives yield each entry's dense position until it reports false.
	walk func(ctx context.Context, indices array.Readers, yield func(position int64) bool) error
}

var sparseLayouts = []string{tensor.SparseCOO, tensor.SparseCSR, "sparse_csc", "sparse_bsr", "sparse_bsc"}

// IsSparse reports whether t has a sparse layout that can be made dense.
func IsSparse(t *tensor.Tensor) bool { return slices.Contains(sparseLayouts, t.Layout) }

func newPlacement(t *tensor.Tensor) (*placement, error) {
	p := &placement{stored: findPart(t, "values"), rows: 1}
	switch {
	case p.stored.Err != nil:
		return p, p.stored.Err
	case t.Layout == tensor.SparseCOO:
		return p, p.byCoordinates(t)
	}
	return p, p.byPointers(t)
}

// addIndices makes a part the next of the indices that walk gets.
func (p *placement) addIndices(t *tensor.Tensor, name string) (*tensor.Part, error) {
	part := findPart(t, name)
	indices := array.Cast(array.Of(part), tensor.Int64)
	p.indices = append(p.indices, indices)
	return part, indices.Err
}

func (p *placement) byCoordinates(t *tensor.Tensor) error {
	name := "coords"
	byEntry := findPart(t, "coords").Err != nil && findPart(t, "indices").Err == nil
	if byEntry { // as ONNX stores them
		name = "indices"
	}
	part, err := p.addIndices(t, name)
	if err != nil {
		return err
	}
	var count int64
	var axes, dense tensor.Shape
	switch shape, rank := part.Shape, int64(len(t.Shape)); {
	case byEntry && len(shape) == 1:
		count, axes = shape[0], tensor.Shape{product(t.Shape)}
	case byEntry && len(shape) == 2 && shape[1] == rank:
		count, axes = shape[0], t.Shape
	case !byEntry && len(shape) == 2 && shape[0] <= rank:
		count, axes, dense = shape[1], t.Shape[:shape[0]], t.Shape[shape[0]:]
	default:
		return partsMismatch(t)
	}
	if !slices.Equal(p.stored.Shape, slices.Concat(tensor.Shape{count}, dense)) {
		return partsMismatch(t)
	}
	p.width = product(dense)
	p.walk = func(ctx context.Context, indices array.Readers, yield func(int64) bool) error {
		cursors := make([]*cursor[int64], len(axes))
		shared := newCursor[int64](ctx, indices[0], 0, product(part.Shape))
		for axis := range cursors {
			cursors[axis] = shared
			if !byEntry {
				cursors[axis] = newCursor[int64](ctx, indices[0], int64(axis)*count, count)
			}
		}
		for range count {
			var position int64
			for axis, c := range cursors {
				index := c.next()
				if c.err != nil || index < 0 || index >= axes[axis] {
					return cmp.Or(c.err, indexOutOfRange(part, c.lastIndex(), index, axes[axis]))
				}
				position = position*axes[axis] + index
			}
			if !yield(position * p.width) {
				break
			}
		}
		return nil
	}
	return nil
}

// compressed is a batch of matrices whose entries are grouped by row or by column.
type compressed struct {
	indptr, indices *tensor.Part
	batches, count  int64       // count is the entries of one matrix
	major, minor    stridedAxis // indptr runs along major, and indices lie along minor
}

type stridedAxis struct{ size, stride int64 }

func (p *placement) byPointers(t *tensor.Tensor) error {
	indptr, err := p.addIndices(t, "indptr")
	if err != nil {
		return err
	}
	indices, err := p.addIndices(t, "indices")
	if err != nil {
		return err
	}
	rank := len(indices.Shape) - 1 // of the batch
	if rank < 0 || len(t.Shape) < rank+2 {
		return partsMismatch(t)
	}
	batch, rows, columns, dense := t.Shape[:rank], t.Shape[rank], t.Shape[rank+1], t.Shape[rank+2:]
	block, storedBlock := tensor.Shape{1, 1}, tensor.Shape{}
	if t.Layout == "sparse_bsr" || t.Layout == "sparse_bsc" {
		if len(p.stored.Shape) < rank+3 {
			return partsMismatch(t)
		}
		block = p.stored.Shape[rank+1 : rank+3]
		storedBlock = block
	}
	if block[0] < 1 || block[1] < 1 || rows%block[0] != 0 || columns%block[1] != 0 {
		return partsMismatch(t)
	}
	p.rows, p.width, p.rowStride = block[0], block[1]*product(dense), columns*product(dense)
	c := compressed{
		indptr: indptr, indices: indices, batches: product(batch), count: indices.Shape[rank],
		major: stridedAxis{size: rows / block[0], stride: p.rows * p.rowStride},
		minor: stridedAxis{size: columns / block[1], stride: p.width},
	}
	if t.Layout == "sparse_csc" || t.Layout == "sparse_bsc" {
		c.major, c.minor = c.minor, c.major
	}
	if !slices.Equal(indices.Shape[:rank], batch) ||
		!slices.Equal(indptr.Shape, slices.Concat(batch, tensor.Shape{c.major.size + 1})) ||
		!slices.Equal(p.stored.Shape, slices.Concat(indices.Shape, storedBlock, dense)) {
		return partsMismatch(t)
	}
	matrix := rows * p.rowStride
	p.walk = func(ctx context.Context, indices array.Readers, yield func(int64) bool) error {
		return c.walk(ctx, indices[0], indices[1], matrix, yield)
	}
	return nil
}

func (c *compressed) walk(
	ctx context.Context, indptr, indices *array.Reader, matrix int64, yield func(int64) bool,
) error {
	pointers := newCursor[int64](ctx, indptr, 0, product(c.indptr.Shape))
	minors := newCursor[int64](ctx, indices, 0, product(c.indices.Shape))
	for batch := range c.batches {
		var entry int64
		for line := int64(-1); line < c.major.size; line++ { // the first pointer ends no line
			end := pointers.next()
			if pointers.err != nil {
				return pointers.err
			}
			isFirst, isLast := line < 0, line == c.major.size-1
			if end < entry || end > c.count || isFirst && end != 0 || isLast && end != c.count {
				return array.NameFile(c.indptr, fault.Corrupt(
					"element %d of indptr is %d; indptr must start at 0, never fall, and end at %d",
					pointers.lastIndex(), end, c.count))
			}
			for ; entry < end; entry++ {
				index := minors.next()
				if minors.err != nil || index < 0 || index >= c.minor.size {
					return cmp.Or(minors.err, indexOutOfRange(c.indices, minors.lastIndex(), index, c.minor.size))
				}
				if !yield(batch*matrix + line*c.major.stride + index*c.minor.stride) {
					return nil
				}
			}
		}
	}
	return nil
}

func product(shape tensor.Shape) int64 {
	elements, _ := shape.Elements()
	return elements
}

func partsMismatch(t *tensor.Tensor) error {
	var parts []string
	for _, part := range t.Parts {
		parts = append(parts, fmt.Sprintf("%.80q is %v", part.Name, part.Shape))
	}
	return fault.Malformed("its parts do not make a %s tensor of shape %v: %s",
		t.Layout, t.Shape, strings.Join(parts, ", "))
}

func indexOutOfRange(part *tensor.Part, element, index, size int64) error {
	err := fault.Corrupt("element %d of %s is %d, outside an axis of size %d", element, part.Name, index, size)
	return array.NameFile(part, err)
}
