package values

import (
	"cmp"
	"context"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/extsort"
)

// Compact returns the values of tensors of one shape, for a pass over all of them together.
//
// If all are sparse and mostly empty, the arrays hold only the cells in which one of them stores a value, and some
// zeros. The pass then takes time by the file's size, not by the shape. cells then has the dense position of each
// element of the arrays; otherwise it is nil.
func Compact(tensors ...*tensor.Tensor) (arrays []*array.Array, cells *array.Array) {
	const costOfCell = 64 // in elements of a dense pass
	var indexes []*index
	var count int64
	for _, t := range tensors {
		arrays = append(arrays, Of(t))
		if IsSparse(t) && arrays[len(arrays)-1].Err == nil {
			x := indexOf(t)
			indexes = append(indexes, x)
			count += x.values.Elements()
		}
	}
	if len(indexes) < len(tensors) || count >= arrays[0].Elements()/costOfCell {
		return arrays, nil
	}
	cells = occupied(indexes, count)
	for i, x := range indexes {
		arrays[i] = x.at(cells)
	}
	return arrays, cells
}

// occupied lists, as int64, the positions in any of the indexes in order, and fills the rest of count with -1.
func occupied(indexes []*index, count int64) *array.Array {
	var inputs []*array.Array
	for _, x := range indexes {
		inputs = append(inputs, x.pairs)
	}
	fill := func(ctx context.Context, _ *array.Store, in array.Readers, dst io.WriterAt) error {
		heads := make([]*runHead, len(in))
		for i, x := range indexes {
			runs := extsort.NewReader(in[i].Section(ctx), 0, x.pairCount())
			heads[i] = &runHead{Reader: runs, width: uint64(x.pairWidth())}
			heads[i].advance()
		}
		return mergeRuns(extsort.NewWriter(dst), heads, count)
	}
	pairs := array.Cached("sparse-cells/2", count*extsort.PairSize, fill, inputs...)
	kernel := func(ctx context.Context, in array.Readers, dst []int64, first int64) error {
		keys := extsort.NewReader(in[0].Section(ctx), first, first+int64(len(dst)))
		for i := range dst {
			pair, _ := keys.Next()
			dst[i] = int64(pair.Key)
		}
		return keys.Err()
	}
	return array.Compute("keys", tensor.Shape{count}, 1, kernel, pairs)
}

// A runHead is the next run of an index.
type runHead struct {
	*extsort.Reader
	width, start uint64
}

func (h *runHead) advance() {
	pair, more := h.Next()
	h.start = pair.Key
	if !more {
		h.start = noPosition
	}
}

// mergeRuns writes count keys: each position that any run covers, once and in order, and then noPosition.
func mergeRuns(w *extsort.Writer, heads []*runHead, count int64) error {
	for next := uint64(0); count > 0; {
		h := slices.MinFunc(heads, func(x, y *runHead) int { return cmp.Compare(x.start, y.start) })
		next = max(next, h.start)
		if next != noPosition && next >= h.start+h.width {
			h.advance()
			continue
		}
		count--
		if !w.Put(extsort.Pair{Key: next}) {
			break
		}
		next = min(next, noPosition-1) + 1
	}
	err := w.Flush()
	for _, h := range heads {
		err = cmp.Or(err, h.Err())
	}
	return err
}

// at returns the vector of the sums at the positions that [occupied] lists.
func (s *sums[T]) at(cells *array.Array) *array.Array {
	kernel := func(ctx context.Context, in array.Readers, dst []T, first int64) error {
		positions := make([]int64, len(dst))
		if err := array.Elements(ctx, in[2], positions, first); err != nil {
			return err
		}
		clear(dst)
		if end := slices.Index(positions, -1); end >= 0 {
			positions = positions[:end]
		}
		if len(positions) > 0 && !s.hasLongRuns() {
			end := positions[len(positions)-1] + 1
			return s.scan(ctx, in[0], positions[0], end, func(position int64, sum uint64) error {
				i, _ := slices.BinarySearch(positions, position)
				dst[i] = s.fromBits(sum)
				return nil
			})
		}
		for start, end := 0, 1; start < len(positions); end++ {
			if end == len(positions) || positions[end] != positions[end-1]+1 {
				if err := s.read(ctx, in, dst[start:end], positions[start]); err != nil {
					return err
				}
				start = end
			}
		}
		return nil
	}
	return s.retype(array.Compute("sparse-at", cells.Shape, 1, kernel, s.pairs, s.values, cells))
}
