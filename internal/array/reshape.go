package array

import (
	"context"
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Retyped returns a's bytes under another type and shape. Unlike [As] it checks nothing, and so takes an unknown type.
func Retyped(a *Array, dtype tensor.DType, shape tensor.Shape) *Array {
	same := *a
	same.DType, same.Shape = dtype, shape
	same.exact = nil
	return &same
}

// As returns a's bytes under another type and shape, which must take exactly as many bytes.
func As(a *Array, dtype tensor.DType, shape tensor.Shape) *Array {
	same := Retyped(a, dtype, shape)
	if size, known := dtype.Size(shape); (!known || size != a.Size) && a.Err == nil {
		same.Err = fault.Malformed("%d bytes are not %s %v", a.Size, dtype, shape)
	}
	return same
}

// Range returns a's bytes from start up to end.
func Range(a *Array, start, end int64) *Array {
	r := derive(fmt.Sprintf("range[%d:%d]", start, end), tensor.Uint8, tensor.Shape{max(end-start, 0)}, a)
	if start < 0 || start > end || end > a.Size {
		return r.WithErr(fault.Malformed("the bytes from %d to %d lie outside the %d that it has", start, end, a.Size))
	}
	if whole := a.stored; whole != nil && whole.Digest == nil && a.Err == nil && a.audit == nil {
		// A smaller stored range keeps checking, fetching and readahead within these bytes.
		return stored(&tensor.Part{
			DType: r.DType, Shape: r.Shape, Size: r.Size,
			File: whole.File, Offset: whole.Offset + start, Length: r.Size,
		})
	}
	r.mapped = a.mapped
	r.isPartial = true
	r.open = func(ctx context.Context, s *Store) (opened, error) {
		whole, err := s.Open(ctx, a)
		return &shifted{whole, start}, err
	}
	return r
}

// shifted is an open [Range].
type shifted struct {
	*Reader
	start int64
}

func (s *shifted) read(ctx context.Context, p []byte, offset int64) error {
	return s.Read(ctx, p, s.start+offset)
}

func (s *shifted) mappedRange(ctx context.Context, offset, length int64) ([]byte, error) {
	return s.MappedRange(ctx, s.start+offset, length)
}
