package stream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/memory"
	"tensorfs/internal/test/fixture"
)

func copyArrays(t *testing.T, write func([]byte) error, arrays ...*array.Array) (whole int, err error) {
	before := reservedChunks(memory.Shared)
	whole, err = Copy(t.Context(), array.NewStore(nil, false, false), slices.Values(arrays), write)
	if leaked := reservedChunks(memory.Shared) - before; leaked != 0 {
		t.Errorf("%d buffers leak", leaked)
	}
	return whole, err
}

func wantCopy(t *testing.T, want []byte, arrays ...*array.Array) {
	t.Helper()
	var got []byte
	whole, err := copyArrays(t, func(p []byte) error {
		got = append(got, p...)
		return nil
	}, arrays...)
	if whole != len(arrays) || err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d arrays, %d bytes and %v", whole, len(got), err)
	}
}

func TestCopyKeepsTheOrderWhileItWorksAhead(t *testing.T) {
	second := make(chan struct{})
	want := []byte("ab")
	arrays := []*array.Array{
		computed(want[:1], func(context.Context, int64) error { <-second; return nil }),
		computed(want[1:], func(context.Context, int64) error { close(second); return nil }),
	}
	for i, size := range []int{0, ChunkSize, 9*ChunkSize + 1, 3} {
		data := fixture.Random(byte(i), size)
		arrays = append(arrays, computed(data, succeed))
		want = slices.Concat(want, data)
	}
	wantCopy(t, want, arrays...)
}

func TestCopyNeedsNoBudget(t *testing.T) {
	all := memory.Shared.MaxReadahead()
	if !memory.Shared.Reserve(all) {
		t.Fatal("the budget is in use")
	}
	defer memory.Shared.Release(all)
	wantCopy(t, content, computed(content, succeed))
}

func TestCopyEndsAtTheFirstFailure(t *testing.T) {
	data := make([]byte, 2*memory.Shared.MaxReadahead())
	good := computed(data[:1], succeed)
	waiting := computed(data, func(ctx context.Context, _ int64) error { <-ctx.Done(); return ctx.Err() })
	for what, second := range map[string]*array.Array{
		"open":  array.Failed(io.ErrNoProgress),
		"read":  computed(data, func(context.Context, int64) error { return io.ErrNoProgress }),
		"write": good,
	} {
		writes := 0
		whole, err := copyArrays(t, func([]byte) error {
			writes++
			if what == "write" && writes > 1 {
				return io.ErrNoProgress
			}
			return nil
		}, good, second, waiting)
		if whole != 1 || !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("%s: got %d, %v", what, whole, err)
		}
	}
}

func TestAPanicWhileListingArraysFailsTheCopy(t *testing.T) {
	arrays := func(func(*array.Array) bool) { panic("in a view") }
	_, err := Copy(t.Context(), array.NewStore(nil, false, false), arrays, func([]byte) error { return nil })
	if !errors.Is(err, fault.ErrBug) {
		t.Errorf("got %v", err)
	}
}
