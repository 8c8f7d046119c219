package array_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/cache"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

const frameSize = 100_000

var framedData = fixture.Random(4, 10*frameSize+17)

func seekablePart(t *testing.T, stored []byte) *tensor.Part {
	return storedPart(t, stored, codec.SeekableZstd(int64(len(framedData))))
}

func mustOpen(t *testing.T, c *cache.Cache, part *tensor.Part) *array.Reader {
	reader, err := array.NewStore(c, true, true).Open(context.Background(), array.Of(part))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	return reader
}

func TestFramesReadAtAnyOffset(t *testing.T) {
	for _, size := range []int{1000, frameSize} {
		reader := mustOpen(t, fixture.Cache(t, 3*frameSize), seekablePart(t, fixture.Seekable(framedData, size)))
		rapid.Check(t, func(t *rapid.T) {
			offset := rapid.IntRange(0, len(framedData)).Draw(t, "offset")
			got := make([]byte, rapid.IntRange(1, 3*frameSize).Draw(t, "length"))
			n, err := reader.Section(context.Background()).ReadAt(got, int64(offset))
			want := framedData[offset:min(offset+len(got), len(framedData))]
			if !bytes.Equal(got[:n], want) || n < len(got) != errors.Is(err, io.EOF) {
				t.Fatalf("got %d bytes, %v", n, err)
			}
		})
	}
}

func TestAReadDecodesOnlyItsFrames(t *testing.T) {
	stored := fixture.Seekable(framedData, frameSize)
	stored[100] ^= 1
	c := fixture.Cache(t, 1)
	reader, piece := mustOpen(t, c, seekablePart(t, stored)), make([]byte, 4096)
	for offset := int64(5*frameSize - 10); offset < 5*frameSize+50_000; offset += 4096 {
		_, err := reader.Section(context.Background()).ReadAt(piece, offset)
		if err != nil || !bytes.Equal(piece, framedData[offset:][:4096]) {
			t.Fatalf("wrong bytes, or %v", err)
		}
	}
	if written := c.Stats().BytesWritten; written != 2*frameSize {
		t.Errorf("decoded %d bytes, want two frames", written)
	}
	if _, err := reader.Section(context.Background()).ReadAt(piece, 0); !errors.Is(err, tensor.ErrCorrupt) {
		t.Errorf("the damaged frame gives %v", err)
	}
}

func TestADigestOfDecodedBytesIsCheckedAtOpen(t *testing.T) {
	part := seekablePart(t, fixture.Seekable(framedData, frameSize))
	for _, limit := range []int64{0, frameSize} {
		part.Digest = &tensor.Digest{Algorithm: "sha256", Sum: fixture.SHA256(framedData), Decoded: true}
		store := array.NewStore(fixture.Cache(t, limit), true, true)
		if got, err := readAll(store, part); !bytes.Equal(got, framedData) {
			t.Errorf("limit %d: wrong bytes, or %v", limit, err)
		}
		part.Digest.Sum = fixture.SHA256(nil)
		if _, err := store.Open(context.Background(), array.Of(part)); !errors.Is(err, tensor.ErrCorrupt) {
			t.Errorf("limit %d: got %v", limit, err)
		}
	}
}

func TestFramesReadInTurnsAreDecodedOnce(t *testing.T) {
	c := fixture.Cache(t, 1)
	reader, got := mustOpen(t, c, seekablePart(t, fixture.Seekable(framedData, frameSize))), make([]byte, frameSize/10)
	for i := range 100 {
		offset := i%10*frameSize + i/10*len(got)
		_, err := reader.Section(context.Background()).ReadAt(got, int64(offset))
		if err != nil || !bytes.Equal(got, framedData[offset:][:len(got)]) {
			t.Fatalf("wrong bytes, or %v", err)
		}
	}
	if written := c.Stats().BytesWritten; written != 10*frameSize {
		t.Errorf("wrote %d bytes for %d", written, 10*frameSize)
	}
}
