package scan

import (
	"context"
	"errors"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
)

func TestAPanicFailsOnlyItsTensor(t *testing.T) {
	broken := array.Compute("broken", tensor.Shape{8}, 1, func(context.Context, array.Readers, []byte, int64) error {
		panic("in a kernel")
	})
	s := New(t.Context(), array.NewStore(nil, false, false), func(int64) {})
	errs := s.Each(3, func(s *Scanner, i int) error {
		switch i {
		case 0:
			panic("in a command")
		case 1:
			in, _ := s.Open(broken)
			_, err := Stripes(s, in, 0, func(chunks Chunks[byte]) (count int) {
				for range chunks {
					count++
				}
				return count
			})
			return err
		}
		return nil
	})
	if !errors.Is(errs[0], fault.ErrBug) || !errors.Is(errs[1], fault.ErrBug) || errs[2] != nil {
		t.Errorf("got %v", errs)
	}
}
