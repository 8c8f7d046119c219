package array_test

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/memory"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

func TestStoredAndComputedPartsBehaveAlike(t *testing.T) {
	store := array.NewStore(fixture.Cache(t, 0), true, false)
	file := source.Made("model", []byte("..abcd"))
	stored := tensor.Part{DType: tensor.Uint8, Shape: tensor.Shape{4}, Size: 4, File: file, Offset: 2, Length: 4}
	computed := array.Concat([]int64{4}, func(int) *array.Array { return array.Of(&stored) }).Part()
	for encoding, part := range map[string]tensor.Part{"raw": stored, "computed": computed} {
		extents := slices.Collect(part.Extents)
		if len(extents) != 1 || extents[0].File != file || extents[0].Offset != 2 || part.Encoding() != encoding {
			t.Errorf("%s: the extents are %v, and the encoding is %s", encoding, extents, part.Encoding())
		}

		part.DType, part.Shape = tensor.Uint16, tensor.Shape{2}
		part.Steps = []tensor.Step{codec.Swap(4, 2)}
		a := array.Of(&part)
		got, err := store.ReadAll(t.Context(), a, 4)
		if err != nil || string(got) != "badc" || a.DType != part.DType || !slices.Equal(a.Shape, part.Shape) {
			t.Errorf("%s: with a step and another type it is %s %v %q, %v", encoding, a.DType, a.Shape, got, err)
		}

		part.Err = io.ErrNoProgress
		if _, err := store.Open(t.Context(), array.Of(&part)); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("%s: with an error, opening gives %v", encoding, err)
		}
	}
}

func TestBandsLeaveTheBudgetWithTheirStore(t *testing.T) {
	awaitNoBands := func() {
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
			runtime.GC()
			_, cached := memory.Shared.Usage()
			if cached == 0 {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("%d bytes of bands are left", cached)
			}
		}
	}
	awaitNoBands() // of earlier tests
	store := array.NewStore(nil, false, false)
	transposed := array.Transpose(array.Constant(uint8(1), tensor.Shape{2, 3}))
	_, err := store.ReadAll(t.Context(), transposed, 6)
	if _, cached := memory.Shared.Usage(); err != nil || cached == 0 {
		t.Fatalf("no band is kept, or %v", err)
	}
	runtime.KeepAlive(store)
	awaitNoBands()
}
