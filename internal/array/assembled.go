package array

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"tensorfs/internal/source"
	"tensorfs/internal/source/readahead"
)

const (
	mostRuns   = 4096 // that are worked out at a time, which bounds memory where pieces are narrow
	mostPlain  = 4096 // pieces that one open tensor remembers
	mostSlices = 512  // one system call takes 1,024, and shorter runs are quicker to copy
	// A disk is asked ahead only for pieces of this size, since asking costs as much as reading a small one.
	leastPulled = 256 << 10
)

// assembled is an open [Assemble].
type assembled struct {
	*holder
	index *boxIndex
	piece func(i int) *Array
	size  int64
	width int64 // of an element

	// Pieces that are stored as they are served hold nothing, so they stay open, each in the slot of its index.
	// Every read of a tensor that is cut into columns comes back to them all.
	plain []atomic.Pointer[plainPiece]

	isRemote bool
	window   readahead.Window
	pulled   []atomic.Bool // by piece, or nil if none is worth it
}

type plainPiece struct {
	*storedRange
	index int
}

func newAssembled(s *Store, a *Array, index *boxIndex, piece func(int) *Array) *assembled {
	r := &assembled{
		holder: newHolder(s), index: index, piece: piece, size: a.Size, width: a.Size / a.Elements(),
		plain: make([]atomic.Pointer[plainPiece], min(index.Len(), mostPlain)), window: readahead.Window{Policy: pullAhead},
	}
	for part := range a.Extents {
		r.isRemote = source.IsRemote(fileOf(part))
		break
	}
	if r.isRemote || a.Size/int64(index.Len()) >= leastPulled {
		r.pulled = make([]atomic.Bool, index.Len())
	}
	return r
}

// plain returns the stored range that r has turned out to be, or nil.
func (r *Reader) plain() *storedRange {
	if found, isLate := r.opened.(*Reader); isLate {
		return found.plain()
	}
	stored, _ := r.opened.(*storedRange)
	return stored
}

// with gives use piece i, as a plain range or else as a reader. use returns how many bytes it took.
func (r *assembled) with(ctx context.Context, i int, use func(*storedRange, *Reader) (int64, error)) error {
	slot := &r.plain[i%len(r.plain)]
	if p := slot.Load(); p != nil && p.index == i {
		_, err := use(p.storedRange, nil)
		return err
	}
	held, err := r.acquire(ctx, i, r.piece)
	if err != nil {
		return err
	}
	if plain := held.plain(); plain != nil {
		slot.Store(&plainPiece{plain, i})
	}
	served, err := use(nil, held.Reader)
	r.release(held, served)
	return err
}

func (r *assembled) readPiece(ctx context.Context, i int, p []byte, offset int64) error {
	return r.with(ctx, i, func(plain *storedRange, other *Reader) (int64, error) {
		if plain != nil {
			return 0, plain.read(ctx, p, offset)
		}
		return int64(len(p)), other.Read(ctx, p, offset)
	})
}

func (r *assembled) slicePiece(ctx context.Context, i int, offset, length int64) (data []byte, _ error) {
	err := r.with(ctx, i, func(plain *storedRange, other *Reader) (_ int64, err error) {
		if plain != nil {
			data, err = plain.slice(ctx, offset, length)
		} else if other.slicesLast() {
			data, err = other.MappedRange(ctx, offset, length)
		}
		return int64(len(data)), err
	})
	return data, err
}

// A run is bytes that follow each other both in a piece and in the whole.
type run struct {
	piece, order     int
	from, to, length int64 // from lies in the piece, and to in the whole
}

// runs returns at most so many of the runs from start to end, and where they end.
func (r *assembled) runs(start, end int64, most int) (runs []run, _ int64) {
	at := make([]int64, len(r.index.Shape))
	for start < end && len(runs) < most {
		box, place, elements := r.index.locate(start/r.width, at)
		skip := start % r.width
		next := run{box, len(runs), place*r.width + skip, start, min(elements*r.width-skip, end-start)}
		runs, start = append(runs, next), start+next.length
	}
	return runs, start
}

// byPiece sorts runs, and gives those of each piece, with their length. Several take at most so many bytes.
// A stretch of the whole is a stretch of each piece, so one read or slice serves them all.
func byPiece(runs []run, most int64) iter.Seq2[[]run, int64] {
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(a.piece-b.piece, a.order-b.order) })
	return func(yield func([]run, int64) bool) {
		for len(runs) > 0 {
			count, length := 1, runs[0].length
			for ; count < len(runs) && runs[count].piece == runs[0].piece && runs[count].length <= most-length; count++ {
				length += runs[count].length
			}
			if !yield(runs[:count], length) {
				return
			}
			runs = runs[count:]
		}
	}
}

func (r *assembled) read(ctx context.Context, p []byte, offset int64) error {
	r.follow(offset, int64(len(p)))
	for at, end := offset, offset+int64(len(p)); at < end; {
		var all []run
		if all, at = r.runs(at, end, mostRuns); r.isRemote {
			r.pull(all) // so that they come side by side
		}
		for runs, length := range byPiece(all, pieceBytes) {
			if err := r.scatter(ctx, p, offset, runs, length); err != nil {
				return err
			}
		}
	}
	return nil
}

// scatter reads runs that follow each other in one piece, length bytes in all, into p, which starts at offset.
func (r *assembled) scatter(ctx context.Context, p []byte, offset int64, runs []run, length int64) error {
	if len(runs) == 1 {
		return r.readPiece(ctx, runs[0].piece, p[runs[0].to-offset:][:length], runs[0].from)
	}
	buffer := pieces.Get().(*[pieceBytes]byte)
	defer pieces.Put(buffer)
	err := r.readPiece(ctx, runs[0].piece, buffer[:length], runs[0].from)
	for _, each := range runs {
		copy(p[each.to-offset:][:each.length], buffer[each.from-runs[0].from:])
	}
	return err
}

func (r *assembled) slice(ctx context.Context, offset, length int64) ([]byte, error) {
	only, end := r.runs(offset, offset+length, 1)
	if end < offset+length || r.isRemote {
		return nil, nil
	}
	data, err := r.slicePiece(ctx, only[0].piece, only[0].from, length)
	if data != nil {
		r.follow(offset, length)
	}
	return data, err
}

func (r *assembled) slices(ctx context.Context, offset, length int64) ([][]byte, error) {
	all, end := r.runs(offset, offset+length, mostSlices)
	if end < offset+length || len(all) == 1 || r.isRemote {
		return nil, nil
	}
	found := make([][]byte, len(all))
	for runs, length := range byPiece(all, length) {
		data, err := r.slicePiece(ctx, runs[0].piece, runs[0].from, length)
		if data == nil {
			return nil, err
		}
		for _, each := range runs {
			found[each.order] = data[each.from-runs[0].from:][:each.length]
		}
	}
	r.follow(offset, length)
	return found, nil
}

// follow gets the next pieces started for a reader that goes through the tensor. Within a piece, that has its own window.
func (r *assembled) follow(offset, length int64) {
	if r.pulled == nil {
		return
	}
	if from, to := r.window.Advance(offset, offset+length, r.size); from < to {
		go func() {
			runs, _ := r.runs(from, to, mostRuns)
			r.pull(runs)
		}()
	}
}

// pull asks for what the first read of each of these pieces will wait for.
func (r *assembled) pull(runs []run) {
	for _, each := range runs {
		if r.pulled[each.piece].Swap(true) {
			continue
		}
		piece := r.piece(each.piece)
		for part := range piece.Extents {
			file := fileOf(part)
			switch {
			case len(part.Steps) > 0:
				file.Prefetch(part.Offset, min(part.Length, pullAhead.MaxWindow))
			case piece.find != nil && part.Length > 0: // its header is at one end or the other
				file.Prefetch(part.Offset, 1)
				file.Prefetch(part.Offset+part.Length-1, 1)
				fallthrough
			case piece.stored != nil:
				file.Prefetch(part.Offset+min(each.from, part.Length), max(min(each.length, part.Length-each.from), 0))
			}
		}
	}
}
