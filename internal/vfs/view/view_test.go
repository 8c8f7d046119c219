package view_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/view"
)

// anyWindowAgrees checks that a reader gives the same bytes however it is cut up.
func anyWindowAgrees(t *rapid.T, opened *array.Reader) {
	defer opened.Close()
	reader, size := opened.Section(context.Background()), opened.Size
	whole, err := io.ReadAll(reader)
	if err != nil || int64(len(whole)) != size {
		t.Fatalf("%d bytes, want %d; %v", len(whole), size, err)
	}
	for range 10 {
		offset := rapid.IntRange(0, len(whole)).Draw(t, "offset")
		got := make([]byte, rapid.IntRange(1, 3000).Draw(t, "length")+1)[1:]
		n, err := reader.ReadAt(got, int64(offset))
		if !bytes.Equal(got[:n], whole[offset:min(offset+len(got), len(whole))]) ||
			n < len(got) && !errors.Is(err, io.EOF) {
			t.Fatalf("%d wrong bytes, %v", n, err)
		}
	}
}

func TestReadsAtAnyOffset(t *testing.T) {
	var models []*model.Model
	for _, c := range fixture.Cases(t) {
		m, err := load.Open(t.Context(), c.Source, load.Options{CacheDir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		if len(c.Unreadable) == 0 && len(c.Tensors) > 0 {
			models = append(models, m)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		m := models[rapid.IntRange(0, len(models)-1).Draw(t, "model")]
		for i := range m.Header().Tensors[:min(len(m.Header().Tensors), 40)] {
			subject := &m.Header().Tensors[i]
			if reader, err := m.Store().Open(t.Context(), view.NPY(subject)); err == nil {
				anyWindowAgrees(t, reader)
			}
		}
		if file, err := view.NewSafetensors(m.Header(), ""); err == nil {
			reader, err := m.Store().Open(t.Context(), file.Array)
			if err != nil {
				t.Fatal(err)
			}
			anyWindowAgrees(t, reader)
		}
	})
}

func TestAReadLargerThanAPiece(t *testing.T) {
	stored := fixture.Random(1, 400_002)
	m, err := load.Open(t.Context(),
		fixture.Write(t, fixture.Safetensors(map[string][]byte{"w": stored}), t.TempDir(), "m"), load.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	subject := &m.Header().Tensors[0]
	subject.DType, subject.Shape = tensor.Uint4, tensor.Shape{800_003}
	subject.Parts[0].DType, subject.Parts[0].Shape = subject.DType, subject.Shape
	var floats []float32
	for _, pair := range stored {
		floats = append(floats, float32(pair&15), float32(pair>>4))
	}
	want, _ := binary.Append(nil, binary.LittleEndian, floats[1:800_003])
	reader, err := m.Store().Open(t.Context(), view.Float32(subject))
	if err != nil {
		t.Fatal(err)
	}
	got := make([]byte, len(want))
	if err := reader.Read(t.Context(), got, 4); err != nil || !bytes.Equal(got, want) {
		t.Errorf("wrong bytes, or %v", err)
	}
}
