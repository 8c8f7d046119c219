package values_test

import (
	"encoding/binary"
	"strings"
	"testing"

	"tensorfs/internal/array/extsort"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func TestScaledValuesMatchNumpyAndTorch(t *testing.T) {
	checked := map[string]bool{}
	for _, c := range fixture.Cases(t) {
		if !strings.Contains(c.Source, "/testdata/quantized/") {
			continue
		}
		m, err := load.Open(t.Context(), c.Source, load.Options{CacheDir: t.TempDir(), CacheSize: 1 << 20})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = m.Close() })
		for _, answer := range c.Tensors {
			checked[answer.Layout] = true
			t.Run(answer.Name, func(t *testing.T) {
				of, _ := m.Find(answer.Name)
				data, _ := binary.Append(nil, binary.LittleEndian, values.ReadScaled(t, m.Store(), of))
				if got := fixture.SHA256(data); got != answer.Float32 {
					t.Errorf("got %s, want %s", got, answer.Float32)
				}
			})
		}
	}
	if len(checked) != 4 {
		t.Errorf("only %v have answers", checked)
	}
}

func TestSparseAgreesWithNumpyAndTorch(t *testing.T) {
	checked := 0
	for _, c := range fixture.Cases(t) {
		if !strings.HasPrefix(c.Name, "sparse/") {
			continue
		}
		m, err := load.Open(t.Context(), c.Source, load.Options{CacheDir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		for _, limits := range []extsort.Limits{extsort.Default, values.TinySort} {
			fresh := fixture.Cache(t, 0)
			for _, want := range c.Tensors {
				made, _ := m.Find(want.Name)
				count, _ := made.Shape.Elements()
				got := values.SparseWindow(t, fresh, made, limits, 0, count)
				if data, _ := binary.Append(nil, binary.LittleEndian, got); fixture.SHA256(data) != want.Float32 {
					t.Errorf("%s: %s is wrong: %v", c.Name, want.Name, got)
				}
				checked++
			}
		}
	}
	if checked == 0 {
		t.Error("no sparse fixtures")
	}
}
