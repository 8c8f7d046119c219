package array

import (
	"bytes"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func TestRoundedPartIsDescribedAgainForEachUse(t *testing.T) {
	calls := 0
	describe := func() *Array {
		calls++
		return Constant[float32](1.001, tensor.Shape{2})
	}
	part := RoundedPart(describe(), tensor.BFloat16, describe)
	if part.DType != tensor.BFloat16 || part.Size != 4 || part.FirstExtent() != nil || calls != 1 {
		t.Fatalf("got %+v after %d descriptions", part, calls)
	}

	store := NewStore(fixture.Cache(t, 0), true, true)
	got, err := store.ReadAll(t.Context(), Of(&part), 4)
	if want := []byte{0x80, 0x3f, 0x80, 0x3f}; err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x and %v, want %x", got, err, want)
	}
	if exact := Unrounded(Of(&part)); exact.DType != tensor.Float32 || calls != 3 {
		t.Errorf("the unrounded values are %s, after %d descriptions", exact.DType, calls)
	}
}
