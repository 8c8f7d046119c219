package quant

import (
	"context"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/test/fixture"
)

func TestSettingsAreReadOnce(t *testing.T) {
	reads := byte(0)
	counter := func(op string) *array.Array {
		return array.Compute(op, tensor.Shape{1}, 1, func(
			_ context.Context, _ array.Readers, dst []byte, _ int64,
		) error {
			reads++
			dst[0] = reads
			return nil
		})
	}
	s := &settingsStore{store: array.NewStore(fixture.Cache(t, 0), true, true)}
	s.keepResults()
	var got []byte
	for _, op := range []string{"a", "b", "a", "b"} {
		data, err := s.ReadAll(t.Context(), counter(op), 1)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, data...)
	}
	if string(got) != "\x01\x02\x01\x02" {
		t.Errorf("got %v", got)
	}
}
