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
// zeros. The pass then takes time by the file's size, not by the shape. cells has the position of each, and is nil otherwise.
func Compact(tensors ...*tensor.Tensor) (arrays []*array.Array, cells *array.Array) {
	const costOfCell = 64 // in elements of a dense pass
	var indexes []*index
	var count int64
	for _, t := range tensors {
		arrays = append(arrays, Of(t))
		if IsSparse(t) && arrays[len(arrays)-1].Err == nil {
			x := indexOf(t)
			indexes, count = append(indexes, x), count+x.values.Elements()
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
	pairs := array.Cached("sparse-cells/2", count*extsort.PairSize, func(ctx context.Context, _ *array.Store, in array.Readers, dst io.WriterAt) error {
		heads := make([]*runHead, len(in))
		for i, x := range indexes {
			heads[i] = &runHead{Reader: extsort.NewReader(in[i].Section(ctx), 0, x.pairCount()), width: uint64(x.pairWidth())}
			heads[i].advance()
		}
		return mergeRuns(extsort.NewWriter(dst), heads, count)
	}, inputs...)
	return array.Compute("keys", tensor.Shape{count}, 1, func(ctx context.Context, in array.Readers, dst []int64, first int64) error {
		keys := extsort.NewReader(in[0].Section(ctx), first, first+int64(len(dst)))
		for i := range dst {
			pair, _ := keys.Next()
			dst[i] = int64(pair.Key)
		}
		return keys.Err()
	}, pairs)
}

// A runHead is the next run of an index.
type runHead struct {
	*extsort.Reader
	width, start uint64
}

func (h *runHead) advance() {
	pair, more := h.Next()
	if h.start = pair.Key; !more {
		h.start = nowhere
	}
}

func mergeRuns(w *extsort.Writer, heads []*runHead, room int64) error {
	for next := uint64(0); room > 0; {
		h := slices.MinFunc(heads, func(x, y *runHead) int { return cmp.Compare(x.start, y.start) })
		if next = max(next, h.start); next != nowhere && next >= h.start+h.width {
			h.advance()
			continue
		}
		if room--; !w.Put(extsort.Pair{Key: next}) {
			break
		}
		next = min(next, nowhere-1) + 1
	}
	err := w.Flush()
	for _, h := range heads {
		err = cmp.Or(err, h.Err())
	}
	return err
}

// at returns the vector of the sums at the positions that [occupied] lists.
func (s *sums[T]) at(cells *array.Array) *array.Array {
	return s.retype(array.Compute("sparse-at", cells.Shape, 1, func(ctx context.Context, in array.Readers, dst []T, first int64) error {
		positions := make([]int64, len(dst))
		if err := array.Elements(ctx, in[2], positions, first); err != nil {
			return err
		}
		clear(dst)
		if end := slices.Index(positions, -1); end >= 0 {
			positions = positions[:end]
		}
		if len(positions) > 0 && !s.hasLongRuns() {
			return s.scan(ctx, in[0], positions[0], positions[len(positions)-1]+1, func(position int64, sum uint64) error {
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
	}, s.pairs, s.values, cells))
}
