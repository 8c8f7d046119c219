package array

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sort"
	"sync"

	"tensorfs/formats/tensor"
)

// Concat returns the bytes of several arrays, one after another. Piece i ends at ends[i], and has no Err.
// A piece is made and opened only when a read reaches it, so there may be millions, from any files.
func Concat(ends []int64, piece func(i int) *Array) *Array {
	a := derive("concat", tensor.Uint8, tensor.Shape{startOf(ends, len(ends))})
	a.ends = ends
	a.inPieces = true
	a.inputs = func(yield func(*Array) bool) {
		for i := range ends {
			if !yield(piece(i)) {
				return
			}
		}
	}
	files := sync.OnceValue(a.sourceFiles)
	a.open = func(_ context.Context, s *Store) (opened, error) {
		return &joined{pieceCache: newPieceCache(s), ends: ends, piece: piece}, files().check()
	}
	return a
}

func startOf(ends []int64, piece int) int64 {
	if piece == 0 {
		return 0
	}
	return ends[piece-1]
}

// PieceAt returns the piece of a [Concat] that holds the byte at offset.
func PieceAt(ends []int64, offset int64) int {
	return sort.Search(len(ends), func(i int) bool { return ends[i] > offset })
}

// PieceEnd returns the end of the piece that holds the byte at offset, or a's size if it has no pieces.
func (a *Array) PieceEnd(offset int64) int64 {
	if i := PieceAt(a.ends, offset); i < len(a.ends) {
		return a.ends[i]
	}
	return a.Size
}

// joined is an open [Concat], or an open array of frames.
type joined struct {
	*pieceCache
	ends  []int64
	piece func(i int) *Array
}

func (j *joined) read(ctx context.Context, p []byte, offset int64) error {
	for len(p) > 0 {
		i := PieceAt(j.ends, offset)
		n := min(int64(len(p)), j.ends[i]-offset)
		piece, err := j.acquire(ctx, i, j.piece)
		if err != nil {
			return err
		}
		err = piece.Read(ctx, p[:n], offset-startOf(j.ends, i))
		j.release(piece, n)
		if err != nil {
			return err
		}
		p, offset = p[n:], offset+n
	}
	return nil
}

func (j *joined) mappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	i := PieceAt(j.ends, offset)
	if offset+length > j.ends[i] {
		return nil, nil
	}
	return j.mappedRangeOf(ctx, i, j.piece, offset-startOf(j.ends, i), length)
}

// Prefix returns header and then a's bytes. Unlike [Concat], opening it opens a.
func Prefix(header []byte, a *Array) *Array {
	start := int64(len(header))
	op := fmt.Sprintf("prefix[%x]", sha256.Sum256(header))
	whole := derive(op, tensor.Uint8, tensor.Shape{start + a.Size}, a)
	for _, end := range append([]int64{0}, a.ends...) {
		whole.ends = append(whole.ends, start+end)
	}
	whole.open = func(ctx context.Context, s *Store) (opened, error) {
		data, err := s.Open(ctx, a)
		return &prefixed{data, header}, err
	}
	return whole
}

// prefixed is an open [Prefix].
type prefixed struct {
	*Reader
	header []byte
}

func (r *prefixed) read(ctx context.Context, p []byte, offset int64) error {
	start := int64(len(r.header))
	n := copy(p, r.header[min(offset, start):])
	return r.Read(ctx, p[n:], max(offset-start, 0))
}

func (r *prefixed) mappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	if start := int64(len(r.header)); offset >= start {
		return r.MappedRange(ctx, offset-start, length)
	}
	return nil, nil
}
