package fs

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/internal/test/fixture"
)

type flaky struct {
	*bytes.Reader
	broken atomic.Bool
	read   atomic.Int64
}

func (f *flaky) Close() error { return nil }

func (f *flaky) ReadAt(p []byte, offset int64) (int, error) {
	if f.broken.Load() {
		return 0, io.ErrClosedPipe
	}
	f.read.Add(int64(len(p)))
	return f.Reader.ReadAt(p, offset)
}

var aheadData = fixture.Random(1, 9*requestSize+77)

func TestReadingAheadGivesTheSameBytes(t *testing.T) {
	buffers, got := newAheadBuffers(&spareCore{}), make([]byte, requestSize)
	rapid.Check(t, func(t *rapid.T) {
		reader, a, offset := &flaky{Reader: bytes.NewReader(aheadData)}, ahead{buffers: buffers}, 0
		for range 20 {
			if rapid.IntRange(0, 7).Draw(t, "seek") == 7 {
				offset = rapid.IntRange(0, len(aheadData)).Draw(t, "offset")
			}
			length := min(rapid.SampledFrom([]int{requestSize, requestSize - 16, 300_001, 5}).Draw(t, "length"), len(aheadData)-offset)
			reply, err := a.read(reader, got[:length], int64(offset))
			if data, _ := reply.Bytes(nil); err != nil || !bytes.Equal(data, aheadData[offset:][:length]) {
				t.Fatalf("wrong bytes at %d, or %v", offset, err)
			}
			reply.Done()
			buffers.spare.sawLargeRead(1)
			offset += length
		}
		if a.drop(); len(buffers.slots) != 0 {
			t.Fatal("buffers leak")
		}
	})
}

func TestBytesComputedAheadDoNotOutliveTheSource(t *testing.T) {
	reader, a, got := &flaky{Reader: bytes.NewReader(aheadData)}, ahead{buffers: newAheadBuffers(&spareCore{})}, make([]byte, requestSize)
	defer a.drop()
	if _, err := a.read(reader, got, 0); err != nil || reader.read.Load() != requestSize || a.chunks != nil {
		t.Fatalf("one read alone reads ahead, or %v", err)
	}
	if _, err := a.read(reader, got, requestSize); err != nil {
		t.Fatal(err)
	}
	a.chunks[0].done.Wait()
	reader.broken.Store(true)
	if _, err := a.read(reader, got, 2*requestSize); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}
