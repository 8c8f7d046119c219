package codec_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/test/fixture"
)

func TestSeekableZstd(t *testing.T) {
	for _, size := range []int{0, 1, 1000, 20_500} {
		data := fixture.Random(3, size)
		got, err := fixture.Decode(fixture.Seekable(data, 1000), codec.SeekableZstd(int64(size)))
		if err != nil || !bytes.Equal(got, data) {
			t.Errorf("%d bytes: wrong bytes, or %v", size, err)
		}
	}
}

func TestNoDamageToASeekableStreamGivesWrongBytes(t *testing.T) {
	data := fixture.Random(3, 250)
	sound, step := fixture.Seekable(data, 100), codec.SeekableZstd(250)
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 0x81
		for _, stored := range [][]byte{flipped, sound[:i]} {
			if got, err := fixture.Decode(stored, step); !errors.Is(err, tensor.ErrCorrupt) && !bytes.Equal(got, data) {
				t.Errorf("damage at %d: %v", i, err)
			}
		}
	}
}
