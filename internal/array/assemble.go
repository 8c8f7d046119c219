package array

import (
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

// Assemble returns the tensor whose box i holds piece(i), which must have that type and as many elements.
// The boxes must cover it exactly once; empty ones are passed over.
//
// A piece is made and opened only when a read reaches it. One that is a run of rows is served from its own mapping.
func Assemble(dtype tensor.DType, boxes *Boxes, piece func(i int) *Array) *Array {
	a := derive("assemble", dtype, boxes.Shape)
	block, _ := dtype.Block()
	switch {
	case a.Err != nil:
		return a
	case a.Size == 0:
		return As(Constant(uint8(0), tensor.Shape{0}), dtype, a.Shape)
	case block.Elements != 1 && boxes.Len() > 1:
		return a.Unless(fault.Unsupported("values of %s share bytes, and cannot be joined from pieces", dtype))
	}
	x, err := indexBoxes(boxes)
	if err != nil {
		return a.Unless(err)
	}
	checked := func(i int) *Array {
		p := piece(i)
		_, size := boxes.At(i)
		if want, _ := dtype.Size(size); p.Err == nil && (p.DType != dtype || p.Size != want) {
			return p.Unless(p.files().blame(fault.Malformed("a piece is %s %v, and should be %s %v", p.DType, p.Shape, dtype, size)))
		}
		return p
	}
	if x.root >= 0 {
		return As(checked(int(x.root)), dtype, a.Shape)
	}
	a.boxes, a.inPieces = boxes, true
	a.inputs = func(yield func(*Array) bool) {
		for i := range boxes.Len() {
			if _, size := boxes.At(i); !slices.Contains(size, 0) && !yield(checked(i)) {
				return
			}
		}
	}
	a.open = func(_ context.Context, s *Store) (opened, error) {
		return &assembled{newHolder(s), x, checked, block.Bytes}, nil
	}
	return a
}

// Pieces returns how many pieces [Assemble] joins in a, or 0 if a is something else.
func (a *Array) Pieces() (count int) {
	for i := 0; a.boxes != nil && i < a.boxes.Len(); i++ {
		if _, size := a.boxes.At(i); !slices.Contains(size, 0) {
			count++
		}
	}
	return count
}

type assembled struct {
	*holder
	index *boxIndex
	piece func(i int) *Array
	width int64 // of an element
}

// A run is bytes that follow each other both in a piece and in the whole.
type run struct {
	piece            int
	from, to, length int64 // from lies in the piece, and to in the read
}

func (r *assembled) runAt(offset, most int64, at []int64) run {
	box, place, elements := r.index.locate(offset/r.width, at)
	skip := offset % r.width
	return run{piece: box, from: place*r.width + skip, length: min(elements*r.width-skip, most)}
}

// read takes each piece's share in one read, however often the piece comes up: a stretch of the whole is a stretch of each piece.
func (r *assembled) read(ctx context.Context, p []byte, offset int64) error {
	const mostRuns = 4096 // bounds memory where pieces are narrow
	at := make([]int64, len(r.index.Shape))
	var runs []run
	for done := int64(0); done < int64(len(p)); runs = runs[:0] {
		for done < int64(len(p)) && len(runs) < mostRuns {
			next := r.runAt(offset+done, int64(len(p))-done, at)
			next.to, done = done, done+next.length
			runs = append(runs, next)
		}
		slices.SortStableFunc(runs, func(a, b run) int { return a.piece - b.piece })
		for rest := runs; len(rest) > 0; {
			count, length := 1, rest[0].length
			for ; count < len(rest) && rest[count].piece == rest[0].piece && length+rest[count].length <= pieceBytes; count++ {
				length += rest[count].length
			}
			if err := r.scatter(ctx, p, rest[:count], length); err != nil {
				return err
			}
			rest = rest[count:]
		}
	}
	return nil
}

// scatter reads runs that follow each other in one piece, length bytes in all.
func (r *assembled) scatter(ctx context.Context, p []byte, runs []run, length int64) error {
	held, err := r.acquire(ctx, runs[0].piece, r.piece)
	if err != nil {
		return err
	}
	defer r.release(held, length)
	if len(runs) == 1 {
		return held.Read(ctx, p[runs[0].to:][:length], runs[0].from)
	}
	buffer := pieces.Get().(*[pieceBytes]byte)
	defer pieces.Put(buffer)
	err = held.Read(ctx, buffer[:length], runs[0].from)
	for _, each := range runs {
		copy(p[each.to:][:each.length], buffer[each.from-runs[0].from:])
	}
	return err
}

func (r *assembled) slice(ctx context.Context, offset, length int64) ([]byte, error) {
	only := r.runAt(offset, length, make([]int64, len(r.index.Shape)))
	if only.length < length {
		return nil, nil
	}
	return r.sliceOf(ctx, only.piece, r.piece, only.from, length)
}
