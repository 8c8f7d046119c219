package array

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync/atomic"

	"tensorfs/internal/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/source/readahead"
)

const (
	// maxRuns is how many runs are located at a time, which bounds memory where pieces are narrow.
	maxRuns = 4096
	// maxStoredPieces is how many stored pieces one open tensor remembers.
	maxStoredPieces = 4096
	// maxMappedRanges bounds the ranges in one reply, within the 1,024 that writev takes.
	// A read with more has short runs, which are quicker to copy.
	maxMappedRanges = 512
	// Local pieces below minPrefetchedPiece get no readahead, since asking the disk costs as much as reading them.
	minPrefetchedPiece = 256 << 10
)

// assembled is an open [Assemble].
type assembled struct {
	*pieceCache
	index   *boxIndex
	piece   func(i int) *Array
	size    int64
	width   int64 // of an element, in bytes
	columns columnCut

	// Pieces that are stored as they are served hold no resources, so they bypass the piece cache and stay here,
	// at their index modulo the length. Every read of a tensor that is split by columns needs them all.
	stored []atomic.Pointer[storedPiece]

	isRemote   bool
	window     readahead.Window
	prefetched []atomic.Bool // whether readahead has asked for each piece; nil if the pieces get none
}

type storedPiece struct {
	*storedRange
	index int
}

func newAssembled(s *Store, a *Array, index *boxIndex, piece func(int) *Array) *assembled {
	r := &assembled{
		pieceCache: newPieceCache(s),
		index:      index,
		piece:      piece,
		size:       a.Size,
		width:      a.Size / a.Elements(),
		stored:     make([]atomic.Pointer[storedPiece], min(index.Len(), maxStoredPieces)),
		window:     readahead.Window{Policy: storedPolicy},
	}
	r.columns = columnCutOf(index, r.width)
	for part := range a.Extents {
		r.isRemote = source.IsRemote(fileOf(part))
		break
	}
	if r.isRemote || a.Size/int64(index.Len()) >= minPrefetchedPiece {
		r.prefetched = make([]atomic.Bool, index.Len())
	}
	return r
}

// asStoredRange returns the stored range that r reads, or nil if r is anything else.
func (r *Reader) asStoredRange() *storedRange {
	if found, isDeferred := r.opened.(*Reader); isDeferred {
		return found.asStoredRange()
	}
	stored, _ := r.opened.(*storedRange)
	return stored
}

// storedPiece returns piece i if it is known to be a stored range, and otherwise nil.
func (r *assembled) storedPiece(i int) *storedRange {
	if p := r.stored[i%len(r.stored)].Load(); p != nil && p.index == i {
		return p.storedRange
	}
	return nil
}

// acquirePiece opens piece i, and remembers it if it is a stored range. The caller must release it.
func (r *assembled) acquirePiece(ctx context.Context, i int) (*openPiece, error) {
	piece, err := r.acquire(ctx, i, r.piece)
	if err != nil {
		return nil, err
	}
	if stored := piece.asStoredRange(); stored != nil {
		r.stored[i%len(r.stored)].Store(&storedPiece{stored, i})
	}
	return piece, nil
}

func (r *assembled) readPiece(ctx context.Context, i int, p []byte, offset int64) error {
	if stored := r.storedPiece(i); stored != nil {
		return stored.read(ctx, p, offset)
	}
	piece, err := r.acquirePiece(ctx, i)
	if err != nil {
		return err
	}
	defer r.release(piece, int64(len(p)))
	return piece.Read(ctx, p, offset)
}

func (r *assembled) mapPiece(ctx context.Context, i int, offset, length int64) (data []byte, err error) {
	if stored := r.storedPiece(i); stored != nil {
		return stored.mappedRange(ctx, offset, length)
	}
	piece, err := r.acquirePiece(ctx, i)
	if err != nil {
		return nil, err
	}
	if piece.mappingOutlivesClose() {
		data, err = piece.MappedRange(ctx, offset, length)
	}
	r.release(piece, int64(len(data)))
	return data, err
}

// A run is bytes that are contiguous both in a piece and in the whole tensor.
type run struct {
	piece            int
	order            int   // its position among the runs of one read
	inPiece, inWhole int64 // its offsets
	length           int64
}

// runs returns the first maxCount runs from start to end, and the offset at which they end.
func (r *assembled) runs(start, end int64, maxCount int) (runs []run, _ int64) {
	coordinates := make([]int64, len(r.index.Shape))
	for start < end && len(runs) < maxCount {
		box, position, elements := r.index.locate(start/r.width, coordinates)
		skip := start % r.width
		length := min(elements*r.width-skip, end-start)
		inPiece := position*r.width + skip
		runs = append(runs, run{piece: box, order: len(runs), inPiece: inPiece, inWhole: start, length: length})
		start += length
	}
	return runs, start
}

// byPiece sorts runs, and yields groups of them that lie in one piece, with each group's total length.
// A group of several has at most maxBytes. The runs of a contiguous range of the whole are contiguous
// within each piece, so one read serves a group.
func byPiece(runs []run, maxBytes int64) iter.Seq2[[]run, int64] {
	slices.SortFunc(runs, func(a, b run) int { return cmp.Or(a.piece-b.piece, a.order-b.order) })
	return func(yield func([]run, int64) bool) {
		for len(runs) > 0 {
			count, length := 1, runs[0].length
			for count < len(runs) && runs[count].piece == runs[0].piece && runs[count].length <= maxBytes-length {
				length += runs[count].length
				count++
			}
			if !yield(runs[:count], length) {
				return
			}
			runs = runs[count:]
		}
	}
}

func (r *assembled) read(ctx context.Context, p []byte, offset int64) error {
	r.readAhead(offset, int64(len(p)))
	if r.columns.rowBytes > 0 && !r.isRemote {
		return r.readColumns(ctx, p, offset)
	}
	return r.readRuns(ctx, p, offset)
}

// readRuns locates each run of a read by itself.
func (r *assembled) readRuns(ctx context.Context, p []byte, offset int64) error {
	for at, end := offset, offset+int64(len(p)); at < end; {
		var all []run
		all, at = r.runs(at, end, maxRuns)
		if r.isRemote {
			r.prefetch(all) // so that the pieces are fetched concurrently
		}
		for runs, length := range byPiece(all, scratchBytes) {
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
		return r.readPiece(ctx, runs[0].piece, p[runs[0].inWhole-offset:][:length], runs[0].inPiece)
	}
	buffer := scratchBuffers.Get().(*[scratchBytes]byte)
	defer scratchBuffers.Put(buffer)
	err := r.readPiece(ctx, runs[0].piece, buffer[:length], runs[0].inPiece)
	for _, each := range runs {
		copy(p[each.inWhole-offset:][:each.length], buffer[each.inPiece-runs[0].inPiece:])
	}
	return err
}

func (r *assembled) mappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	only, end := r.runs(offset, offset+length, 1)
	if end < offset+length || r.isRemote {
		return nil, nil
	}
	data, err := r.mapPiece(ctx, only[0].piece, only[0].inPiece, length)
	if data != nil {
		r.readAhead(offset, length)
	}
	return data, err
}

func (r *assembled) mappedRanges(ctx context.Context, offset, length int64) ([][]byte, error) {
	if r.columns.hasManyRuns(length) {
		return nil, nil
	}
	all, end := r.runs(offset, offset+length, maxMappedRanges)
	if end < offset+length || len(all) == 1 || r.isRemote {
		return nil, nil
	}
	found := make([][]byte, len(all))
	for runs, length := range byPiece(all, length) {
		data, err := r.mapPiece(ctx, runs[0].piece, runs[0].inPiece, length)
		if data == nil {
			return nil, err
		}
		for _, each := range runs {
			found[each.order] = data[each.inPiece-runs[0].inPiece:][:each.length]
		}
	}
	r.readAhead(offset, length)
	return found, nil
}

// readAhead records a read, and starts to load the next pieces for a sequential reader.
// Each piece has its own readahead within it.
func (r *assembled) readAhead(offset, length int64) {
	if r.prefetched == nil {
		return
	}
	if from, to := r.window.Advance(offset, offset+length, r.size); from < to {
		if r.columns.rowBytes > 0 {
			to = min(to, from+r.columns.rowBytes) // the next rows lie in the same pieces
		}
		go func() {
			defer fault.Contain("readahead", new(error)) // the read itself will meet the same fault
			runs, _ := r.runs(from, to, maxRuns)
			r.prefetch(runs)
		}()
	}
}

// prefetch asks the source, once for each piece, for the bytes that its first read will need.
func (r *assembled) prefetch(runs []run) {
	for _, each := range runs {
		if r.prefetched[each.piece].Swap(true) {
			continue
		}
		piece := r.piece(each.piece)
		for part := range piece.Extents {
			file := fileOf(part)
			switch {
			case len(part.Steps) > 0:
				file.Prefetch(part.Offset, min(part.Length, storedPolicy.MaxWindow))
			case piece.find != nil && part.Length > 0: // its header is at one end or the other
				file.Prefetch(part.Offset, 1)
				file.Prefetch(part.Offset+part.Length-1, 1)
				fallthrough
			case piece.stored != nil:
				start := min(each.inPiece, part.Length)
				file.Prefetch(part.Offset+start, min(each.length, part.Length-start))
			}
		}
	}
}
