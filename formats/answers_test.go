package formats_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"tensorfs/formats"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, path string) *formats.Model {
	m := must(formats.Open(path, &formats.Options{CacheDir: t.TempDir()}))
	t.Cleanup(func() { m.Close() })
	return m
}

func TestKnownAnswers(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		t.Run(c.Name, func(t *testing.T) {
			m := open(t, c.Source)
			var readers sync.WaitGroup
			for range 3 {
				readers.Go(func() { checkModel(t, m, c) })
			}
			readers.Wait()
			if data, err := os.ReadFile(c.Source); err == nil && inOneFile(m, c.Source) {
				m := must(formats.OpenBytes(data, &formats.Options{CacheDir: t.TempDir()}))
				defer m.Close()
				stem := strings.TrimSuffix(filepath.Base(c.Source), filepath.Ext(c.Source))
				for i, want := range c.Tensors {
					if rest, lone := strings.CutPrefix(want.Name, stem); lone && !m.Has(want.Name) {
						c.Tensors[i].Name = "model" + rest
					}
				}
				checkModel(t, m, c)
			}
		})
	}
}

func inOneFile(m *formats.Model, source string) bool {
	for whole := range m.Tensors() {
		for _, part := range append(whole.Parts(), whole) {
			if storage, err := part.Storage(); err == nil && !strings.HasSuffix(source, "/"+storage.File) {
				return false
			}
		}
	}
	return true
}

func checkModel(t *testing.T, m *formats.Model, c fixture.Case) {
	for _, name := range m.Names() {
		answered := slices.ContainsFunc(c.Tensors, func(a fixture.Answer) bool { return a.Name == name })
		if (!answered || slices.Contains(c.Unreadable, name)) && failure(must(m.Tensor(name)).Float32()) == nil {
			t.Errorf("%q was read", name)
		}
	}
	if len(m.Names()) != m.Len() || !slices.IsSorted(m.Names()) {
		t.Errorf("got %q, want %d sorted names", m.Names(), m.Len())
	}
	for key, want := range c.Metadata {
		got, _ := m.Metadata(key)
		if _, text := want.(string); text && got != want || !slices.Contains(m.MetadataKeys(), key) {
			t.Errorf("metadata %q: got %v, want %v", key, got, want)
		}
	}
	seen := map[string]bool{}
	for _, want := range c.Tensors {
		if seen[want.Name] || slices.Contains(c.Unreadable, want.Name) {
			continue
		}
		seen[want.Name] = true
		got := must(m.Tensor(want.Name))
		if !m.Has(want.Name) || got.Layout() != want.Layout || !slices.Equal(got.Shape(), want.Shape) {
			t.Errorf("%q: got %s %v", want.Name, got.Layout(), got.Shape())
		}
		if want.Layout == tensor.Dense {
			checkBytes(t, got, want)
		}
		for name, part := range want.Parts {
			checkBytes(t, must(got.Part(name)), part)
		}
		if want.Float32 != "" {
			floats, err := got.Float32()
			floatBytes := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(floats))), 4*len(floats))
			if err != nil || fixture.SHA256(floatBytes) != want.Float32 {
				t.Errorf("%q: wrong float32 values: %v", want.Name, err)
			}
		}
	}
}

func checkBytes(t *testing.T, got *formats.Tensor, want fixture.Answer) {
	stream := must(got.Array().Open())
	defer stream.Close()
	if got.DType().String() != want.DType || got.Size() != want.NBytes ||
		fixture.SHA256(must(got.Bytes())) != want.SHA256 || fixture.SHA256(must(io.ReadAll(stream))) != want.SHA256 {
		t.Errorf("%q: got %s of %d bytes, want %+v", got.Name(), got.DType(), got.Size(), want)
	}
}

// Float32 places the values by other code, which the known answers check.
func TestSparseAgreesWithDense(t *testing.T) {
	compared := map[string]bool{}
	for _, c := range fixture.Cases(t) {
		m := open(t, c.Source)
		for sparse := range m.Tensors() {
			want, err := sparse.Float32()
			if err != nil || sparse.DType() != tensor.Float32 {
				continue
			}
			got, err := scatter(sparse)
			if errors.Is(err, formats.ErrType) {
				continue
			}
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("%s %q: got %v, %v; want %v", c.Name, sparse.Name(), got, err, want)
			}
			format, _ := m.Format()
			compared[format+" "+sparse.Layout()] = true
		}
	}
	if len(compared) < 5 {
		t.Errorf("want COO of ONNX and both layouts of zt and torch, got %v", compared)
	}
}

func scatter(sparse *formats.Tensor) ([]float32, error) {
	dense, shape := make([]float32, sparse.Elements()), sparse.Shape()
	if sparse.Layout() == tensor.SparseCSR {
		m, err := formats.AsCSR[float32](sparse)
		for row := range len(m.RowStarts) - 1 {
			for i := m.RowStarts[row]; i < m.RowStarts[row+1]; i++ {
				dense[int64(row)*shape[1]+m.Columns[i]] += m.Values[i]
			}
		}
		return dense, err
	}
	m, err := formats.AsCOO[float32](sparse)
	for i, value := range m.Values {
		var cell int64
		for axis, size := range shape {
			cell = cell*size + m.Coords[axis][i]
		}
		dense[cell] += value
	}
	return dense, err
}
