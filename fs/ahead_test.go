package fs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/test/fixture"
)

var aheadData = fixture.Random(1, 9*requestSize+77)

// computed returns a reader of aheadData that calls before at each read.
func computed(before func(ctx context.Context, offset int64) error) *array.Reader {
	a := array.Compute("copy", tensor.Shape{int64(len(aheadData))}, 1, func(ctx context.Context, _ array.Readers, dst []byte, first int64) error {
		copy(dst, aheadData[first:])
		return before(ctx, first)
	})
	reader, _ := array.NewStore(nil, false, false).Open(context.Background(), a)
	return reader
}

func TestReadingAheadGivesTheSameBytes(t *testing.T) {
	buffers, got, ctx := newAheadBuffers(), make([]byte, requestSize), t.Context()
	rapid.Check(t, func(t *rapid.T) {
		a, offset := newAhead(computed(func(context.Context, int64) error { return nil }), buffers), 0
		for range 20 {
			if rapid.IntRange(0, 7).Draw(t, "seek") == 7 {
				offset = rapid.IntRange(0, len(aheadData)).Draw(t, "offset")
			}
			length := min(rapid.SampledFrom([]int{requestSize, requestSize - 16, 300_001, 5}).Draw(t, "length"), len(aheadData)-offset)
			reply, err := a.read(ctx, got[:length], int64(offset))
			if data, _ := reply.Bytes(nil); err != nil || !bytes.Equal(data, aheadData[offset:][:length]) {
				t.Fatalf("wrong bytes at %d, or %v", offset, err)
			}
			reply.Done()
			offset += length
		}
		if a.close(); len(buffers.slots) != 0 {
			t.Fatal("buffers leak")
		}
	})
}

func TestLaterReadsAreComputedAheadButDoNotOutliveTheSource(t *testing.T) {
	var broken atomic.Bool
	a, got := newAhead(computed(func(context.Context, int64) error {
		if broken.Load() {
			return io.ErrClosedPipe
		}
		return nil
	}), newAheadBuffers()), make([]byte, requestSize)
	defer a.close()
	for i := range int64(7) {
		reply, err := a.read(t.Context(), got, i*requestSize)
		if _, isChunk := reply.(*chunk); err != nil || isChunk != (i >= 2) || i == 0 && a.chunks != nil {
			t.Fatalf("read %d is a chunk: %v; %v", i, isChunk, err)
		}
		reply.Done()
	}
	<-a.chunks[0].done
	broken.Store(true)
	if _, err := a.read(t.Context(), got, 7*requestSize); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestClosingEndsWorkAheadThatWaits(t *testing.T) {
	buffers := newAheadBuffers()
	a := newAhead(computed(func(ctx context.Context, offset int64) error {
		if offset >= 2*requestSize {
			<-ctx.Done()
		}
		return ctx.Err()
	}), buffers)
	for i := range int64(2) {
		if _, err := a.read(t.Context(), make([]byte, requestSize), i*requestSize); err != nil {
			t.Fatal(err)
		}
	}
	started := len(buffers.slots)
	if a.close(); started == 0 || len(buffers.slots) != 0 {
		t.Errorf("%d chunks were started, and %d are left", started, len(buffers.slots))
	}
}

func TestReadsThatSwapPlacesComputeNothingTwiceAhead(t *testing.T) {
	a := newAhead(computed(func(context.Context, int64) error { return nil }), newAheadBuffers())
	defer a.close()
	for i := range int64(60) {
		if i/2 == 5 {
			i ^= 1
		}
		if _, err := a.read(t.Context(), make([]byte, directSize), i*directSize); err != nil {
			t.Fatal(err)
		}
		for j := 1; j < len(a.chunks); j++ {
			if before := a.chunks[j-1]; a.chunks[j].offset < before.offset+int64(len(before.data)) {
				t.Fatalf("after read %d, the chunk at %d follows that at %d", i, a.chunks[j].offset, before.offset)
			}
		}
	}
}
