package values

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/extsort"
	"tensorfs/internal/content"
)

// Runs of at least this many values are read from their part. Shorter ones are
// copied into the index, since a read for each would cost more than it gives.
const longRun = 32

// sparse serves a tensor from an index of pairs, sorted by dense position. A pair holds
// the place of a long run among the values, or else the sum of one cell.
type sparse[T number] struct {
	*placement
	arithmetic[T]
	tensor *tensor.Tensor
	limits extsort.Limits
}

func planSparse(t *tensor.Tensor) (opener, error) { return planSparseAs[float32](t, extsort.Default) }

// planSparseAs converts each cell's sum to Out once, so a wide Out loses no digits.
func planSparseAs[Out output](t *tensor.Tensor, limits extsort.Limits) (func(*content.Store) (Reader[Out], error), error) {
	p, err := place(t)
	if err != nil {
		return nil, err
	}
	if bits, isInteger := integerBits[p.values.DType]; isInteger {
		integers, err := planIntegers(p.values)
		return openSums(&sparse[int64]{p, integers, t, limits}, wrapped[Out](bits)), err
	}
	floats, err := planFloats(p.values)
	return openSums(&sparse[float64]{p, floats, t, limits}, func(sum float64) Out { return Out(sum) }), err
}

func (s *sparse[T]) hasLongRuns() bool { return s.width >= longRun }

func (s *sparse[T]) pairCount() int64 {
	count, _ := s.values.Shape.Elements()
	if s.hasLongRuns() {
		return count / s.width
	}
	return count
}

// indexName holds all that the index depends on, but for the bytes of the parts.
func (s *sparse[T]) indexName() string {
	name := fmt.Sprintf("sparse-index/1(%s %v, long %d", s.tensor.Layout, s.tensor.Shape, longRun)
	for _, part := range s.tensor.Parts {
		name += fmt.Sprintf(", %q %q %v", part.Name, part.DType, part.Shape)
	}
	return name + ")"
}

func openSums[T number, Out output](s *sparse[T], round func(sum T) Out) func(*content.Store) (Reader[Out], error) {
	return func(store *content.Store) (Reader[Out], error) {
		values, err := s.openValues(store)
		if err != nil {
			return nil, err
		}
		index, err := store.Derive(s.tensor, s.indexName(), s.pairCount()*extsort.PairSize, func(dst io.WriterAt) error {
			return s.writeIndex(dst, store, values)
		})
		if err != nil {
			values.Close()
			return nil, err
		}
		return &sparseReader[T, Out]{s, index, values, round}, nil
	}
}

func (s *sparse[T]) writeIndex(dst io.WriterAt, store *content.Store, values Reader[T]) error {
	if cells, _ := s.tensor.Shape.Elements(); cells == 0 && s.pairCount() == 0 {
		return nil // no stored byte bounds the number of entries that such shapes claim
	}
	indices := make([]Reader[int64], len(s.openIndices))
	for i, open := range s.openIndices {
		var err error
		if indices[i], err = open(store); err != nil {
			return err
		}
		defer indices[i].Close()
	}
	scratch := func(name string, size int64, fill func(io.WriterAt) error) (content.Reader, error) {
		return store.Derive(s.tensor, s.indexName()+" "+name, size, fill)
	}
	sorted := func(yield func(extsort.Pair) bool) error {
		return s.limits.Sort(s.pairs(indices, values), s.pairCount(), scratch, yield)
	}
	w := extsort.NewWriter(dst)
	if s.hasLongRuns() {
		return cmp.Or(sorted(w.Put), w.Flush())
	}
	return cmp.Or(s.writeSums(w, sorted), w.Flush())
}

// pairs gives a pair for each long run or else each value, in stored order.
func (s *sparse[T]) pairs(indices []Reader[int64], values Reader[T]) extsort.Source {
	return func(yield func(extsort.Pair) bool) error {
		count, _ := s.values.Shape.Elements()
		stored, place := newCursor(values, 0, count), uint64(0)
		yieldRun := func(position int64) bool {
			if s.hasLongRuns() {
				place += uint64(s.width)
				return yield(extsort.Pair{Key: uint64(position), Value: place - uint64(s.width)})
			}
			for i := range s.width {
				value := stored.next()
				if stored.err != nil || !yield(extsort.Pair{Key: uint64(position + i), Value: s.toBits(value)}) {
					return false
				}
			}
			return true
		}
		err := s.walk(indices, func(position int64) bool {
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

// writeSums writes one pair for each cell. The room that repeats leave is filled with pairs past any position.
func (s *sparse[T]) writeSums(w *extsort.Writer, sorted extsort.Source) error {
	var sum T
	cell, room := uint64(nowhere), s.pairCount()
	put := func() bool {
		room--
		return w.Put(extsort.Pair{Key: cell, Value: s.toBits(sum)})
	}
	err := sorted(func(pair extsort.Pair) bool {
		if pair.Key != cell {
			if cell != nowhere && !put() {
				return false
			}
			cell, sum = pair.Key, 0
		}
		sum = s.add(sum, s.fromBits(pair.Value))
		return true
	})
	for err == nil && room > 0 && put() {
		cell, sum = nowhere, 0
	}
	return err
}

type sparseReader[T number, Out output] struct {
	*sparse[T]
	index  content.Reader
	stored Reader[T]
	round  func(sum T) Out
}

func (r *sparseReader[T, Out]) Close() error { return errors.Join(r.index.Close(), r.stored.Close()) }

func (r *sparseReader[T, Out]) Read(dst []Out, first int64) error {
	clear(dst)
	if r.hasLongRuns() {
		return r.readRuns(dst, first)
	}
	return r.scan(first, first+int64(len(dst)), func(position int64, sum uint64) error {
		dst[position-first] = r.round(r.fromBits(sum))
		return nil
	})
}

// readRuns relies on runs starting at multiples of their width: two coincide or lie apart.
func (r *sparseReader[T, Out]) readRuns(dst []Out, first int64) error {
	const window = 64 << 10
	room := min(r.width, window, int64(len(dst)))
	sums, run := make([]T, room), make([]T, room)
	for len(dst) > 0 {
		count := int64(len(dst))
		if r.width > window {
			count = min(count, window)
		}
		end, previous := first+count, int64(-1)
		err := r.scan(first-first%r.width, end, func(position int64, place uint64) error {
			if position != previous {
				previous = position
				clear(sums)
			}
			from, to := max(position, first), min(position+r.width, end)
			if err := r.stored.Read(run[:to-from], int64(place)+from-position); err != nil {
				return err
			}
			cells := dst[from-first : to-first]
			for i := range cells {
				sums[i] = r.add(sums[i], run[i])
				cells[i] = r.round(sums[i])
			}
			return nil
		})
		if err != nil {
			return err
		}
		dst, first = dst[count:], end
	}
	return nil
}

// scan visits the pairs whose positions lie from first up to end.
func (r *sparseReader[T, Out]) scan(first, end int64, visit func(position int64, value uint64) error) error {
	count := r.pairCount()
	start, err := extsort.Search(r.index, count, uint64(first))
	if err != nil {
		return content.Blame(r.values, err)
	}
	pairs := extsort.NewReader(r.index, start, count)
	for pair, ok := pairs.Next(); ok && pair.Key < uint64(end); pair, ok = pairs.Next() {
		if err := visit(int64(pair.Key), pair.Value); err != nil {
			return err
		}
	}
	return content.Blame(r.values, pairs.Err())
}
