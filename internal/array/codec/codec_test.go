package codec_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

func compress(t *testing.T, data []byte) []byte {
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	return encoder.EncodeAll(data, nil)
}

func TestZstd(t *testing.T) {
	data := bytes.Repeat(fixture.Random(1, 1000), 700)
	stored, size := compress(t, data), int64(len(data))
	if got, err := fixture.Decode(stored, codec.Zstd(size)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("wrong bytes, or %v", err)
	}
	if got, err := codec.ZstdSize(io.NewSectionReader(bytes.NewReader(stored), 0, int64(len(stored)))); got != size {
		t.Errorf("ZstdSize = %d, %v; want %d", got, err, size)
	}
	hugeWindow := []byte{0x28, 0xb5, 0x2f, 0xfd, 0, 20 << 3, 1, 0, 0}
	for want, c := range map[string]struct {
		stored []byte
		size   int64
	}{
		"more than its declared": {stored, size - 1},
		"not its declared":       {stored, size + 1},
		"unexpected EOF":         {stored[:len(stored)/2], size},
		"broken zstd":            {[]byte("not a frame"), size},
		"zstd window":            {hugeWindow, size},
	} {
		_, err := fixture.Decode(c.stored, codec.Zstd(c.size))
		if !errors.Is(err, tensor.ErrCorrupt) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want corrupt data with %q", err, want)
		}
	}
}

type failing struct{ error }

func (f failing) ReadAt([]byte, int64) (int, error)  { return 0, f.error }
func (f failing) WriteAt([]byte, int64) (int, error) { return 0, f.error }

func TestFailuresAroundADecoderAreNotDamage(t *testing.T) {
	cause, stored := errors.New("disk trouble"), compress(t, []byte("abc"))
	for _, src := range []io.ReaderAt{failing{cause}, bytes.NewReader(stored)} {
		err := codec.Zstd(3).Decode(failing{cause}, io.NewSectionReader(src, 0, int64(len(stored))))
		if !errors.Is(err, cause) || errors.Is(err, tensor.ErrCorrupt) {
			t.Errorf("got %v, want only %v", err, cause)
		}
	}
}

func TestSwap(t *testing.T) {
	var big, little []byte
	for i := range uint32(100_000) {
		big, little = binary.BigEndian.AppendUint32(big, i*77), binary.LittleEndian.AppendUint32(little, i*77)
	}
	if got, err := fixture.Decode(big, codec.Swap(int64(len(big)), 4)); err != nil || !bytes.Equal(got, little) {
		t.Errorf("wrong bytes, or %v", err)
	}
}

func gatherSimply(src []byte, width, offset int64, shape, strides []int64) (out []byte) {
	if len(shape) == 0 {
		return src[offset : offset+width]
	}
	for i := range shape[0] {
		out = append(out, gatherSimply(src, width, offset+i*strides[0], shape[1:], strides[1:])...)
	}
	return out
}

func gathersRight(width, offset int64, shape, strides []int64) bool {
	extent := offset + width
	for axis, size := range shape {
		extent += max(size-1, 0) * strides[axis]
	}
	src := fixture.Random(2, int(extent))
	got, err := fixture.Decode(src, codec.Gather(width, offset, shape, strides))
	return err == nil && bytes.Equal(got, gatherSimply(src, width, offset, shape, strides))
}

func TestGatherAnyView(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := rapid.SliceOfN(rapid.Int64Range(0, 7), 0, 4).Draw(t, "shape")
		strides := rapid.SliceOfN(rapid.Int64Range(0, 5000), len(shape), len(shape)).Draw(t, "strides")
		width, offset := rapid.Int64Range(1, 8).Draw(t, "width"), rapid.Int64Range(0, 9).Draw(t, "offset")
		if !gathersRight(width, offset, shape, strides) {
			t.Fatal("wrong bytes")
		}
	})
}

func TestGatherLargerThanATile(t *testing.T) {
	for _, stored := range [][]int64{{1301, 1103}, {3, 400_001}, {101, 103, 107}} {
		shape, strides := slices.Clone(stored), codec.RowMajor(stored, 8)
		slices.Reverse(shape)
		slices.Reverse(strides)
		if !gathersRight(8, 0, shape, strides) {
			t.Errorf("transposing %v gives wrong bytes", stored)
		}
	}
}
