package array

import (
	"context"

	"tensorfs/formats/tensor"
)

// StoredRange returns the range of a file that holds the array's bytes from offset on, exactly as they are served.
// It covers length bytes, or fewer if a piece ends sooner. It is nil if those bytes must be decoded or computed.
// Any digest that covers them has been checked.
func (r *Reader) StoredRange(ctx context.Context, offset, length int64) (*tensor.Part, error) {
	if err := r.checkRange(offset, length); err != nil || length == 0 {
		return nil, err
	}
	switch inner := r.opened.(type) {
	case *storedRange:
		return &tensor.Part{File: inner.part.File, Offset: inner.part.Offset + offset, Length: length}, nil
	case *Reader: // what a deferred array turned out to be
		return inner.StoredRange(ctx, offset, length)
	case *shifted:
		return inner.StoredRange(ctx, inner.start+offset, length)
	case *prefixed:
		if start := int64(len(inner.header)); offset >= start {
			return inner.StoredRange(ctx, offset-start, length)
		}
	case *joined:
		i := PieceAt(inner.ends, offset)
		piece, err := inner.acquire(ctx, i, inner.piece)
		if err != nil {
			return nil, err
		}
		defer inner.release(piece, 0)
		return piece.StoredRange(ctx, offset-startOf(inner.ends, i), min(length, inner.ends[i]-offset))
	}
	return nil, nil
}
