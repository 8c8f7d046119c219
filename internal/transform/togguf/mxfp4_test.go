package togguf

import (
	"bytes"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/test/fixture"
)

func TestMXFP4CodesAreRepacked(t *testing.T) {
	// The codes count from 0 to 15 and then down again, two to a byte with the first in the low half.
	codes := array.Constant[uint64](0xfedcba9876543210, tensor.Shape{1})
	both := []*array.Array{codes, array.Constant[uint64](0x0123456789abcdef, tensor.Shape{1})}
	block := array.Concat([]int64{8, 16}, func(i int) *array.Array { return both[i] })
	joined := joinMXFP4(
		array.As(block, tensor.Uint8, tensor.Shape{1, 1, 1, 16}), array.Constant[uint8](127, tensor.Shape{1, 1, 1}))

	want := []byte{127}
	for code := range byte(16) {
		want = append(want, code|(15-code)<<4)
	}
	got, err := array.NewStore(fixture.Cache(t, 1<<20), false, false).ReadAll(t.Context(), joined, 100)
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
}
