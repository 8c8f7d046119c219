package array

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
)

// DecodedPiece is [Decoded] for one of a tensor's many pieces.
// A small one is held in memory while it is open, and has no cache entry.
func DecodedPiece(a *Array, step tensor.Step) *Array {
	decoded := Decoded(a, step)
	if step.Size() < minCachedBytes {
		decoded.open = func(ctx context.Context, s *Store) (opened, error) {
			piece := &inMemory{sourceFiles: a.sourceFiles(), data: make(codec.Buffer, step.Size())}
			err := decoded.fill(ctx, s, piece.data)
			return piece, piece.nameFile(err)
		}
	}
	return decoded
}

// inMemory is an open [DecodedPiece] that is small.
type inMemory struct {
	sourceFiles
	data codec.Buffer
}

func (m *inMemory) read(_ context.Context, p []byte, offset int64) error {
	copy(p, m.data[offset:])
	return m.check()
}

func (*inMemory) Close() error { return nil }
