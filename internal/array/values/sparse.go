package values

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/extsort"
)

// Runs of at least this many values are read from their part. Shorter ones are
// copied into the index, since a read for each would cost more than it gives.
const longRun = 32

// noPosition is the key of a pair that is only padding.
const noPosition = math.MaxUint64

// sortLimits are lowered by tests.
var sortLimits = extsort.Default

// An index serves a sparse tensor from pairs that are sorted by dense position. A pair's value is
// where a long run starts among the stored values, or else the sum of one cell.
type index struct {
	*placement
	shape         tensor.Shape
	values, pairs *array.Array
	summer
}

// A summer is a [sums] of int64 or of float64.
type summer interface {
	dense() *array.Array
	at(cells *array.Array) *array.Array
}

// sums reads an index in the type in which the tensor's values add up.
type sums[T number] struct {
	*index
	arithmetic[T]
}

func indexOf(t *tensor.Tensor) *index {
	p, err := newPlacement(t)
	x := &index{placement: p, shape: t.Shape}
	if bits, isInteger := integerBits[p.stored.DType]; isInteger {
		x.summer = newSums(x, t.Layout, integerSums(bits), err)
	} else {
		x.summer = newSums(x, t.Layout, floatSums(p.stored.DType), err)
	}
	return x
}

func newSums[T number](x *index, layout string, a arithmetic[T], err error) *sums[T] {
	s := &sums[T]{x, a}
	x.values = array.Cast(array.Of(x.stored), tensor.DTypeOf[T]())
	if err != nil {
		x.pairs = array.Failed(err)
	} else {
		op := fmt.Sprintf("sparse-index/2[%s %v %s, long %d]", layout, x.shape, x.stored.DType, longRun)
		x.pairs = array.Cached(op, x.pairCount()*extsort.PairSize, s.writeIndex, append(x.indices, x.values)...)
	}
	return s
}

func (x *index) hasLongRuns() bool { return x.width >= longRun }

// pairWidth returns how many cells each pair stands for.
func (x *index) pairWidth() int64 {
	if x.hasLongRuns() {
		return x.width
	}
	return 1
}

func (x *index) pairCount() int64 { return x.values.Elements() / x.pairWidth() }

func (s *sums[T]) dense() *array.Array {
	return s.retype(array.Compute(fmt.Sprint("sparse", s.shape), s.shape, 1, s.read, s.pairs, s.values))
}

// retype marks the sums of uint64 values, which are added as int64, as unsigned again.
func (s *sums[T]) retype(a *array.Array) *array.Array {
	if s.stored.DType == tensor.Uint64 {
		return array.As(a, tensor.Uint64, a.Shape)
	}
	return a
}

func (s *sums[T]) writeIndex(ctx context.Context, store *array.Store, in array.Readers, dst io.WriterAt) error {
	if product(s.shape) == 0 && s.pairCount() == 0 {
		return nil // such shapes can claim any number of empty entries, with no stored bytes to bound them
	}
	scratch := func(name string, size int64, fill func(io.WriterAt) error) (extsort.ReaderAtCloser, error) {
		fillRuns := func(_ context.Context, _ *array.Store, _ array.Readers, dst io.WriterAt) error { return fill(dst) }
		runs, err := store.Open(ctx, array.Cached(name+s.pairs.Key(), size, fillRuns, s.values))
		if err != nil {
			return nil, err
		}
		return struct {
			io.ReaderAt
			io.Closer
		}{runs.Section(ctx), runs}, nil
	}
	sorted := func(yield func(extsort.Pair) bool) error {
		return sortLimits.Sort(s.storedPairs(ctx, in), s.pairCount(), scratch, yield)
	}
	w := extsort.NewWriter(dst)
	if s.hasLongRuns() {
		return cmp.Or(sorted(w.Put), w.Flush())
	}
	return cmp.Or(s.writeSums(w, sorted), w.Flush())
}

// storedPairs gives a pair for each long run or else each value, in stored order.
// in holds the indices, and then the values.
func (s *sums[T]) storedPairs(ctx context.Context, in array.Readers) extsort.Source {
	return func(yield func(extsort.Pair) bool) error {
		stored := newCursor[T](ctx, in[len(in)-1], 0, s.values.Elements())
		var nextRun uint64 // where it starts among the stored values
		yieldRun := func(position int64) bool {
			if s.hasLongRuns() {
				pair := extsort.Pair{Key: uint64(position), Value: nextRun}
				nextRun += uint64(s.width)
				return yield(pair)
			}
			for i := range s.width {
				value := stored.next()
				if stored.err != nil || !yield(extsort.Pair{Key: uint64(position + i), Value: s.toBits(value)}) {
					return false
				}
			}
			return true
		}
		err := s.walk(ctx, in, func(position int64) bool {
			for row := range s.rows {
				if !yieldRun(position + row*s.rowStride) {
					return false
				}
			}
			return true
		})
		return cmp.Or(err, stored.err)
	}
}

// writeSums writes one pair for each cell. Where cells repeat, it pads the index to its size with noPosition.
func (s *sums[T]) writeSums(w *extsort.Writer, sorted extsort.Source) error {
	var sum T
	cell, remaining := uint64(noPosition), s.pairCount()
	put := func() bool {
		remaining--
		return w.Put(extsort.Pair{Key: cell, Value: s.toBits(sum)})
	}
	err := sorted(func(pair extsort.Pair) bool {
		if pair.Key != cell {
			if cell != noPosition && !put() {
				return false
			}
			cell, sum = pair.Key, 0
		}
		sum = s.add(sum, s.fromBits(pair.Value))
		return true
	})
	for err == nil && remaining > 0 && put() {
		cell, sum = noPosition, 0
	}
	return err
}

// read fills dst with the dense elements from first on. in holds the pairs, and then the values.
func (s *sums[T]) read(ctx context.Context, in array.Readers, dst []T, first int64) error {
	clear(dst)
	if s.hasLongRuns() {
		return s.readRuns(ctx, in, dst, first)
	}
	return s.scan(ctx, in[0], first, first+int64(len(dst)), func(position int64, sum uint64) error {
		dst[position-first] = s.fromBits(sum)
		return nil
	})
}

// readRuns adds each run that overlaps dst. Runs start at multiples of their width.
func (s *sums[T]) readRuns(ctx context.Context, in array.Readers, dst []T, first int64) error {
	const window = 64 << 10 // bounds the buffer, however long a run is
	run := make([]T, min(s.width, window, int64(len(dst))))
	for cells := range slices.Chunk(dst, window) {
		end := first + int64(len(cells))
		err := s.scan(ctx, in[0], first-first%s.width, end, func(position int64, runStart uint64) error {
			from, to := max(position, first), min(position+s.width, end)
			err := array.Elements(ctx, in[1], run[:to-from], int64(runStart)+from-position)
			for i, sum := range cells[from-first : to-first] {
				cells[from-first+int64(i)] = s.add(sum, run[i])
			}
			return err
		})
		if err != nil {
			return err
		}
		first = end
	}
	return nil
}

// scan visits the pairs whose positions lie from first up to end.
func (x *index) scan(
	ctx context.Context, sorted *array.Reader, first, end int64, visit func(position int64, value uint64) error,
) error {
	all := sorted.Section(ctx)
	start, err := extsort.Search(all, x.pairCount(), uint64(first))
	if err != nil {
		return err
	}
	pairs := extsort.NewReader(all, start, x.pairCount())
	for pair, ok := pairs.Next(); ok && pair.Key < uint64(end); pair, ok = pairs.Next() {
		if err := visit(int64(pair.Key), pair.Value); err != nil {
			return err
		}
	}
	return pairs.Err()
}
