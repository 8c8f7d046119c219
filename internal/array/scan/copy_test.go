package scan

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/test/fixture"
)

func computedFrom(data []byte, before func(ctx context.Context) error) *array.Array {
	return array.Compute("copy", tensor.Shape{int64(len(data))}, 1, func(ctx context.Context, _ array.Readers, dst []byte, first int64) error {
		copy(dst, data[first:])
		return before(ctx)
	})
}

func atOnce(context.Context) error { return nil }

func TestCopyKeepsTheOrderWhileItWorksAhead(t *testing.T) {
	second := make(chan struct{})
	want := []byte("ab")
	arrays := []*array.Array{
		computedFrom(want[:1], func(context.Context) error { <-second; return nil }),
		computedFrom(want[1:], func(context.Context) error { close(second); return nil }),
	}
	for i, size := range []int{0, copyBytes, 9*copyBytes + 1, 3} {
		data := fixture.Random(byte(i), size)
		arrays, want = append(arrays, computedFrom(data, atOnce)), slices.Concat(want, data)
	}
	var got []byte
	whole, err := Copy(t.Context(), array.NewStore(nil, false, false), slices.Values(arrays), func(p []byte) error {
		got = append(got, p...)
		return nil
	})
	if whole != len(arrays) || err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d arrays, %d bytes and %v", whole, len(got), err)
	}
}

func TestCopyEndsAtTheFirstFailure(t *testing.T) {
	data := make([]byte, 2*mostAhead*copyBytes)
	good := computedFrom(data[:1], atOnce)
	waiting := computedFrom(data, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	for what, second := range map[string]*array.Array{
		"open": array.Failed(io.ErrNoProgress), "read": computedFrom(data, func(context.Context) error { return io.ErrNoProgress }), "write": good,
	} {
		writes := 0
		whole, err := Copy(t.Context(), array.NewStore(nil, false, false), slices.Values([]*array.Array{good, second, waiting}), func([]byte) error {
			if writes++; what == "write" && writes > 1 {
				return io.ErrNoProgress
			}
			return nil
		})
		if whole != 1 || !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("%s: got %d, %v", what, whole, err)
		}
	}
}
