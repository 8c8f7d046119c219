package values

import (
	"cmp"
	"io"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/extsort"
	"tensorfs/internal/content"
)

// nowhere is the position of a pair that only fills room.
const nowhere = math.MaxUint64

// Cells lists the positions at which some sparse tensors of one shape have stored values.
// All other elements are zero, so a sum over these takes time by the file's size, not by the shape.
type Cells struct {
	Count int64 // at least the number of positions; the surplus reads as zeros
	list  content.Reader
}

// indexed is a sparse tensor's reader.
type indexed interface {
	subject() (*tensor.Tensor, string)
	storedValues() int64
	runs() (pairs *extsort.Reader, width uint64)
}

func (r *sparseReader[T, Out]) subject() (*tensor.Tensor, string) { return r.tensor, r.indexName() }
func (r *sparseReader[T, Out]) storedValues() int64               { return product(r.values.Shape) }

func (r *sparseReader[T, Out]) runs() (*extsort.Reader, uint64) {
	if r.hasLongRuns() {
		return extsort.NewReader(r.index, 0, r.pairCount()), uint64(r.width)
	}
	return extsort.NewReader(r.index, 0, r.pairCount()), 1
}

// FindCells returns nil unless all readers are of sparse tensors that are mostly empty.
func FindCells(store *content.Store, readers ...any) (*Cells, error) {
	const costOfCell = 64 // in elements of a dense pass
	var sides []indexed
	var all tensor.Tensor
	cells, name := &Cells{}, "sparse-cells/1"
	for _, reader := range readers {
		side, isSparse := reader.(indexed)
		if !isSparse {
			return nil, nil
		}
		t, index := side.subject()
		if cells.Count += side.storedValues(); cells.Count >= product(t.Shape)/costOfCell {
			return nil, nil
		}
		sides, all.Parts, name = append(sides, side), slices.Concat(all.Parts, t.Parts), name+" "+index
	}
	var err error
	cells.list, err = store.Derive(&all, name, cells.Count*extsort.PairSize, func(dst io.WriterAt) error {
		return writeCells(extsort.NewWriter(dst), sides, cells.Count)
	})
	if err != nil {
		return nil, err
	}
	return cells, nil
}

// writeCells merges the sides' positions into room pairs.
func writeCells(w *extsort.Writer, sides []indexed, room int64) error {
	type head struct {
		*extsort.Reader
		width, start uint64
	}
	advance := func(h *head) {
		pair, more := h.Next()
		if h.start = pair.Key; !more {
			h.start = nowhere
		}
	}
	heads := make([]*head, len(sides))
	for i, side := range sides {
		heads[i] = new(head)
		heads[i].Reader, heads[i].width = side.runs()
		advance(heads[i])
	}
	for next := uint64(0); room > 0; {
		h := slices.MinFunc(heads, func(x, y *head) int { return cmp.Compare(x.start, y.start) })
		if next = max(next, h.start); next != nowhere && next >= h.start+h.width {
			advance(h)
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

// Close releases the list.
func (c *Cells) Close() error { return c.list.Close() }

// Positions returns where the count cells from first on lie in the dense tensor. It leaves out the surplus.
func (c *Cells) Positions(first, count int64) ([]int64, error) {
	positions, pairs := make([]int64, 0, count), extsort.NewReader(c.list, first, first+count)
	for pair, ok := pairs.Next(); ok && pair.Key != nowhere; pair, ok = pairs.Next() {
		positions = append(positions, int64(pair.Key))
	}
	return positions, pairs.Err()
}

// Only returns r, one of the readers that cells were found for, as a vector of just those cells.
// With nil cells it returns r.
func Only[T any](cells *Cells, r Reader[T]) Reader[T] {
	if cells == nil {
		return r
	}
	return only[T]{r.(taker[T]), cells}
}

type taker[T any] interface {
	Reader[T]
	take(dst []T, positions []int64) error
}

type only[T any] struct {
	taker[T]
	cells *Cells
}

func (r only[T]) Read(dst []T, first int64) error {
	clear(dst)
	positions, err := r.cells.Positions(first, int64(len(dst)))
	if err != nil || len(positions) == 0 {
		return err
	}
	return r.take(dst, positions)
}

// take fills dst, which is all zeros, with the elements at rising positions.
func (r *sparseReader[T, Out]) take(dst []Out, positions []int64) error {
	if !r.hasLongRuns() {
		return r.scan(positions[0], positions[len(positions)-1]+1, func(position int64, sum uint64) error {
			i, _ := slices.BinarySearch(positions, position)
			dst[i] = r.round(r.fromBits(sum))
			return nil
		})
	}
	for start, end := 0, 1; start < len(positions); end++ {
		if end == len(positions) || positions[end] != positions[end-1]+1 {
			if err := r.Read(dst[start:end], positions[start]); err != nil {
				return err
			}
			start = end
		}
	}
	return nil
}
