package stats

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/content"
)

// Sizes in elements. A core takes a stripe at a time, and reads it in chunks that fit its cache.
const (
	chunkSize  = 32 << 10
	minStripe  = 2 << 20
	maxStripes = 1024
)

// A scan fills the row of one tensor.
type scan struct {
	store  *content.Store
	tensor *tensor.Tensor
	cores  chan struct{} // shared by all scans; holds a token for each busy core
	bar    *progress.Bar
	row    *Row
	count  int64
}

func (s *scan) run() error {
	if err := values.Check(s.tensor); err != nil {
		return err
	}
	s.count, _ = s.tensor.Shape.Elements()
	switch err := values.CheckScan(s.tensor); {
	case err != nil && !values.IsSparse(s.tensor):
		return err
	case s.hasFewPatterns():
		return s.byPatterns()
	case values.IsInteger(s.tensor) && s.tensor.DType == tensor.Uint64:
		return twoPasses(s, values.OpenInt64, asUnsigned)
	case values.IsInteger(s.tensor):
		return twoPasses(s, values.OpenInt64, asItIs)
	}
	return twoPasses(s, values.OpenFloat64, asItIs)
}

// stripes runs work on every stripe of the tensor, and returns the results in order.
func stripes[R any](s *scan, passes int, work func(result *R, first, end int64) error) ([]R, error) {
	size := max(minStripe, s.count/maxStripes/chunkSize*chunkSize)
	results := make([]R, (s.count+size-1)/size)
	group, failed := errgroup.WithContext(context.Background())
	for i := 0; i < len(results) && failed.Err() == nil; i++ {
		s.cores <- struct{}{}
		group.Go(func() error {
			defer func() { <-s.cores }()
			first := int64(i) * size
			end := min(first+size, s.count)
			defer s.bar.Add(int64(float64(s.tensor.Size()) * float64(end-first) / float64(s.count) / float64(passes)))
			return work(&results[i], first, end)
		})
	}
	return results, group.Wait()
}

// pass reads all values once, and has add take each chunk into the result of its stripe.
func pass[T number, R any](s *scan, r values.Reader[T], add func(result *R, chunk []T, first int64)) ([]R, error) {
	return stripes(s, 2, func(result *R, first, end int64) error {
		buffer := make([]T, min(chunkSize, end-first))
		for ; first < end; first += chunkSize {
			chunk := buffer[:min(chunkSize, end-first)]
			if err := r.Read(chunk, first); err != nil {
				return err
			}
			add(result, chunk, first)
		}
		return nil
	})
}

// twoPasses reads a tensor twice, since the histogram's bins depend on its range.
func twoPasses[S, T number](s *scan, open func(*content.Store, *tensor.Tensor) (values.Reader[S], error), as func(values.Reader[S]) values.Reader[T]) error {
	all, err := open(s.store, s.tensor)
	if err != nil {
		return err
	}
	defer func() { _ = all.Close() }()
	cells, err := values.FindCells(s.store, all)
	if err != nil {
		return err
	}
	zero, unread := []T{0}, []int64{0}
	var whole extent[T]
	if cells != nil {
		defer cells.Close()
		unread[0], s.count = s.count-cells.Count, cells.Count
		whole = survey(zero, unread, 0)
	}
	r := as(values.Only(cells, all))
	extents, err := pass(s, r, func(e *extent[T], chunk []T, first int64) { e.merge(survey(chunk, nil, first)) })
	if err != nil {
		return err
	}
	for _, e := range extents {
		whole.merge(e)
	}
	if whole.nan+whole.inf > 0 {
		at := []int64{whole.firstNonFinite}
		if cells != nil {
			if at, err = cells.Positions(at[0], 1); err != nil {
				return err
			}
		}
		s.row.FirstNonFinite = coordinates(s.tensor.Shape, at[0])
	}
	f := whole.frame()
	spreads, err := pass(s, r, func(sum *spread, chunk []T, _ int64) { sum.merge(f.measure(chunk, nil)) })
	var total spread
	total.merge(f.measure(zero, unread)) // first, as a mean that moves towards zero loses its digits
	for _, next := range spreads {
		total.merge(next)
	}
	whole.fill(s.row, total)
	return err
}

func asItIs[T any](r values.Reader[T]) values.Reader[T] { return r }

type unsigned struct{ values.Reader[int64] }

func asUnsigned(r values.Reader[int64]) values.Reader[uint64] { return unsigned{r} }

var signedChunks = sync.Pool{New: func() any { return new([chunkSize]int64) }}

func (r unsigned) Read(dst []uint64, first int64) error {
	signed := signedChunks.Get().(*[chunkSize]int64)
	defer signedChunks.Put(signed)
	err := r.Reader.Read(signed[:len(dst)], first)
	for i := range dst {
		dst[i] = uint64(signed[i])
	}
	return err
}
