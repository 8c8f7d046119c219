package diff

import (
	"bytes"
	"cmp"
	"sync"
	"sync/atomic"

	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
)

const (
	pieceLength   = 16 << 10 // values that stay in the processor's cache
	pieceBytes    = 128 << 10
	segmentLength = 1 << 20
	maxSegments   = 4096
	maxWorkers    = 64 // each has a scratch
)

type scratch struct {
	a, b           piece
	bytesA, bytesB [pieceBytes]byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// inSegments shares the range up to length among the cores, and returns the results in order.
// The cuts depend only on length, so that sums are the same on any machine.
func inSegments[T any](c *comparer, length int64, work func(s *scratch, first, end int64) (T, error)) ([]T, error) {
	step := (length/segmentLength/maxSegments + 1) * segmentLength
	count := (length + step - 1) / step
	results, errs := make([]T, count), make([]error, count)
	var group sync.WaitGroup
	for i := range count {
		c.cores <- struct{}{}
		group.Go(func() {
			s := scratches.Get().(*scratch)
			results[i], errs[i] = work(s, i*step, min((i+1)*step, length))
			scratches.Put(s)
			<-c.cores
		})
	}
	group.Wait()
	return results, cmp.Or(errs...)
}

// unequalBytes counts the bytes in which two parts differ. With firstOnly, any count above 0 will do.
func (c *comparer) unequalBytes(p partPair, firstOnly bool) (int64, error) {
	a, err := c.a.Open(p.a)
	if err != nil {
		return 0, err
	}
	defer a.Close()
	b, err := c.b.Open(p.b)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	var total atomic.Int64
	_, err = inSegments(c, p.a.Size, func(s *scratch, at, end int64) (none struct{}, _ error) {
		for ; at < end && (!firstOnly || total.Load() == 0); at += pieceBytes {
			size := min(pieceBytes, end-at)
			x, y := s.bytesA[:size], s.bytesB[:size]
			if n, err := a.ReadAt(x, at); n < len(x) {
				return none, content.Blame(p.a, err)
			}
			if n, err := b.ReadAt(y, at); n < len(y) {
				return none, content.Blame(p.b, err)
			}
			if bytes.Equal(x, y) {
				continue
			}
			var count int64
			for i := range x {
				count += oneIf(x[i] != y[i])
			}
			total.Add(count)
		}
		return none, nil
	})
	return total.Load(), err
}

// compareValues returns nil if all values are close. The share that changed is of so many elements.
func (c *comparer) compareValues(p Pair, elements int64) (*Change, error) {
	a, err := openExact(c.a, p.A)
	if err != nil {
		return nil, err
	}
	defer a.Close()
	b, err := openExact(c.b, p.B)
	if err != nil {
		return nil, err
	}
	defer b.Close()
	length := elements
	cells, err := values.FindCells(c.a, a.Closer, b.Closer)
	if cells != nil {
		defer cells.Close()
		a.cells, b.cells, length = cells, cells, cells.Count
	}
	if err != nil {
		return nil, err
	}
	plain := a.plain() && b.plain()
	segments, err := inSegments(c, length, func(s *scratch, first, end int64) (sum measure, _ error) {
		for ; first < end; first += pieceLength {
			n := int(min(pieceLength, end-first))
			if err := cmp.Or(a.read(&s.a, n, first, !plain), b.read(&s.b, n, first, !plain)); err != nil {
				return sum, err
			}
			if plain {
				if m, ok := measurePlain(s.a.real[:n], s.b.real[:n], c.tolerance); ok {
					sum.add(m)
					continue
				}
				s.a.clearExtras(n)
				s.b.clearExtras(n)
			}
			sum.add(measureAny(&s.a, &s.b, n, c.tolerance))
		}
		return sum, nil
	})
	var sum measure
	for _, m := range segments {
		sum.add(m)
	}
	if err != nil || sum.changed == 0 {
		return nil, err
	}
	return sum.change(elements), nil
}
