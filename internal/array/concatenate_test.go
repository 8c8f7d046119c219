package array_test

import (
	"errors"
	"io"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

func TestConcatenateCastsEachPieceAndSkipsEmptyOnes(t *testing.T) {
	upTo := func(count int64) *array.Array { return counting(tensor.Shape{count}, func() error { return nil }) }
	joined := array.Concatenate([]*array.Array{upTo(1), upTo(0), upTo(3)}, tensor.Float32, tensor.Shape{2, 2})
	got := make([]float32, 4)
	err := array.Elements(t.Context(), openArray(t, array.NewStore(nil, false, false), joined), got, 0)
	if err != nil || !slices.Equal(got, []float32{0, 0, 1, 2}) || !slices.Equal(joined.Shape, tensor.Shape{2, 2}) {
		t.Errorf("got %v of the shape %v, and %v", got, joined.Shape, err)
	}
	broken := array.Concatenate([]*array.Array{upTo(1), array.Failed(io.ErrClosedPipe)}, tensor.Float32, nil)
	if !errors.Is(broken.Err, io.ErrClosedPipe) {
		t.Errorf("a failed piece gives %v", broken.Err)
	}
}
