package array

import (
	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
)

// DecodedPiece is [Decoded] for one of a tensor's many pieces. A small one is held in memory while it is open, and has no cache entry.
func DecodedPiece(a *Array, step tensor.Step) *Array {
	decoded := Decoded(a, step)
	if step.Size() < smallFrame {
		decoded.open = func(ctx context.Context, s *Store) (opened, error) {
			small := &inMemory{a.files(), make(codec.Buffer, step.Size())}
			return small, small.blame(decoded.fill(ctx, s, small.data))
		}
	}
	return decoded
}

type inMemory struct {
	origins
	data codec.Buffer
}

func (m *inMemory) read(_ context.Context, p []byte, offset int64) error {
	copy(p, m.data[offset:])
	return m.check()
}

func (*inMemory) Close() error { return nil }

// Retyped returns a's bytes under a type and shape that the caller vouches for. Unlike [As], it takes an unknown type.
func Retyped(a *Array, dtype tensor.DType, shape tensor.Shape) *Array {
	same := *a
	same.DType, same.Shape, same.exact = dtype, shape, nil
	return &same
}
