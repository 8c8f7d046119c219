package array_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func openArray(t *testing.T, store *array.Store, a *array.Array) *array.Reader {
	t.Helper()
	r, err := store.Open(t.Context(), a)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r
}

// counting has each element's position as its value, and calls before at each read.
func counting(shape tensor.Shape, before func() error) *array.Array {
	kernel := func(_ context.Context, _ array.Readers, dst []uint32, first int64) error {
		for i := range dst {
			dst[i] = uint32(first) + uint32(i)
		}
		return before()
	}
	return array.Compute("counting", shape, 1, kernel)
}

func TestBandsUnderManyReaders(t *testing.T) {
	store := array.NewStore(nil, false, false)
	// Runs with gaps, runs longer than a patch, whole rows, and more bands than are kept.
	for _, shape := range []tensor.Shape{{2, 601, 2500}, {1, 3, 400_001}, {1, 70_001, 9}, {200, 33, 17}} {
		r := openArray(t, store, array.Transpose(counting(shape, func() error { return nil })))
		height, width := shape[2], shape[1]
		var readers sync.WaitGroup
		for seed := range uint64(8) {
			readers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 1))
				for range 40 {
					first := random.Int64N(r.Elements())
					got := make([]uint32, min(random.Int64N(20_000), r.Elements()-first))
					err := array.Elements(t.Context(), r, got, first)
					for i, value := range got {
						at := first + int64(i)
						want := at - at%(height*width) + at%width*height + at/width%height
						if err != nil || int64(value) != want {
							t.Errorf("%v: element %d is %d, want %d; %v", shape, at, value, want, err)
							return
						}
					}
				}
			})
		}
		readers.Wait()
	}
}

func TestAReaderThatGivesUpLeavesTheBandToTheOthers(t *testing.T) {
	var reads atomic.Int32
	impatient, giveUp := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	a := array.Transpose(counting(tensor.Shape{2, 2}, func() error { reads.Add(1); giveUp(); <-proceed; return nil }))
	store, got := array.NewStore(nil, false, false), make([]uint32, 4)
	first, _ := store.Open(t.Context(), a)
	if err := array.Elements(impatient, first, got, 0); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	first.Close()
	close(proceed)
	for range 3 {
		// The first band may have been dropped as it ended, with none waiting.
		err := array.Elements(t.Context(), openArray(t, store, a), got, 0)
		if err != nil || [4]uint32(got) != [4]uint32{0, 2, 1, 3} || reads.Load() > 2 {
			t.Fatalf("got %v after %d reads, %v", got, reads.Load(), err)
		}
	}
}

func TestABandThatFailedIsGatheredAgain(t *testing.T) {
	failure := io.ErrClosedPipe
	input := counting(tensor.Shape{2, 2}, func() error { return failure })
	r := openArray(t, array.NewStore(nil, false, false), array.Transpose(input))
	for _, failure = range []error{io.ErrClosedPipe, nil} {
		if err := r.Read(t.Context(), make([]byte, 4), 0); !errors.Is(err, failure) {
			t.Errorf("got %v, want %v", err, failure)
		}
	}
}

func TestABandDoesNotOutliveItsSource(t *testing.T) {
	part, got := storedPart(t, []byte("abcdef")), make([]byte, 6)
	input := array.As(array.Of(part), tensor.Uint8, tensor.Shape{2, 3})
	r := openArray(t, array.NewStore(nil, false, false), array.Transpose(input))
	if err := r.Read(t.Context(), got, 0); err != nil || string(got) != "adbecf" {
		t.Fatalf("got %q, %v", got, err)
	}
	if err := os.Truncate(part.File.(source.File).Path(), 2); err != nil {
		t.Fatal(err)
	}
	if err := r.Read(t.Context(), got, 0); !errors.Is(err, tensor.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestNestedBandsDoNotWaitForEachOther(t *testing.T) {
	data := fixture.Random(1, 64*40*50)
	stored := array.As(array.Of(storedPart(t, data)), tensor.Uint8, tensor.Shape{64, 40, 50})
	r := openArray(t, array.NewStore(nil, false, false), array.Transpose(array.Transpose(stored)))
	var readers sync.WaitGroup
	for matrix := range int64(64) {
		readers.Go(func() {
			got := make([]byte, 2000)
			err := r.Read(t.Context(), got, matrix*2000)
			if err != nil || !bytes.Equal(got, data[matrix*2000:][:2000]) {
				t.Errorf("matrix %d is wrong, or %v", matrix, err)
			}
		})
	}
	readers.Wait()
}

func TestShapesThatCannotBeRearrangedHaveAnErr(t *testing.T) {
	const huge = math.MaxInt64
	claim := func(dtype tensor.DType, shape ...int64) *array.Array {
		size, _ := dtype.Size(shape)
		return array.Of(&tensor.Part{DType: dtype, Shape: shape, Size: size, Length: size})
	}
	same := func(row int64) int64 { return row }
	for i, a := range []*array.Array{
		array.Transpose(claim(tensor.Uint8, 4)),
		array.Transpose(claim(tensor.Uint4, 2, 2)),
		array.Transpose(claim("other", 2, 2)),
		array.Transpose(claim(tensor.Uint8, 1<<40, 2)),
		array.Transpose(claim(tensor.Float64, huge, huge)),
		array.Transpose(claim(tensor.Uint8, -2, 2)),
		array.PermuteRows("same", claim(tensor.Uint8), same),
		array.PermuteRows("same", claim(tensor.Uint4, 4, 3), same),
		array.PermuteRows("same", claim("other", 2, 2), same),
		array.PermuteRows("same", claim(tensor.Uint8, huge, 2), same),
		array.RowRange(claim(tensor.Uint4, 4, 3), 1, 2),
		array.RowRange(claim(tensor.Uint8), 0, 0),
		array.RowRange(claim(tensor.Uint8, 2), 1, 3),
		array.RowRange(claim(tensor.Uint8, 2), -1, 1),
		array.RowRange(claim(tensor.Uint8, 2), 2, 1),
		array.RowRange(claim(tensor.Uint8, huge, 4), 1<<62, 1<<62),
		array.Round(claim(tensor.Complex64, 2), tensor.Float16), array.Round(claim(tensor.Float32, 2), tensor.Int8),
		array.Round(claim(tensor.Float8E5M2, huge), tensor.BFloat16),
	} {
		if a.Err == nil || array.Unrounded(a).Err == nil {
			t.Errorf("case %d gives %s %v", i, a.DType, a.Shape)
		}
	}
	for i, a := range []*array.Array{
		array.Transpose(claim(tensor.Uint8, 0, huge, huge)),
		array.PermuteRows("same", claim(tensor.Uint8, huge, 0), same),
		array.RowRange(claim(tensor.Uint8, huge, 0), 1, huge),
		array.Round(claim(tensor.Float32, 0, huge), tensor.Float16),
	} {
		if a.Err != nil || a.Size != 0 {
			t.Errorf("empty case %d has %d bytes, or %v", i, a.Size, a.Err)
		}
	}
}
