package recipe_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/modeltest"
)

// vectors writes a model of vectors of float32, float64 or int64.
func vectors(t *testing.T, tensors map[string]any) string {
	var w safetensors.Writer
	for name, each := range tensors {
		var data tensor.Array
		switch each := each.(type) {
		case []float32:
			data = tensor.FromSlice(tensor.Shape{int64(len(each))}, each)
		case []float64:
			data = tensor.FromSlice(tensor.Shape{int64(len(each))}, each)
		case []complex64:
			data = tensor.FromSlice(tensor.Shape{int64(len(each))}, each)
		case []int64:
			data = tensor.FromSlice(tensor.Shape{int64(len(each))}, each)
		case []uint16:
			data = tensor.FromSlice(tensor.Shape{int64(len(each))}, each)
			data.DType = tensor.BFloat16
		}
		if err := w.Add(name, data); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "model.safetensors")
	if err := w.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path
}

func openWith(t *testing.T, source string, flags ...string) (*model.Model, error) {
	r, err := recipe.Parse(flags)
	if err != nil {
		return nil, err
	}
	m, err := r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func wantVector[T tensor.Number](t *testing.T, m *model.Model, name string, want ...T) {
	t.Helper()
	found, _ := m.Find(name)
	data, err := modeltest.ReadPart(m, &found.Parts[0])
	got := make([]T, len(want))
	if n, _ := binary.Decode(data, binary.LittleEndian, got); err != nil || n != len(data) || !slices.Equal(got, want) {
		t.Errorf("%s is %v, want %v: %v", name, got, want, err)
	}
}

func TestFiltersRunBeforeRenamesInAnyOrder(t *testing.T) {
	one := []float32{1}
	source := vectors(t, map[string]any{"module.a": one, "module.b": one, "module.step": one, "optimizer.a": one})
	m, err := openWith(t, source, `--rename=^module\.(.)=${1}_x`, "--drop=*.step", "--drop",
		"optimizer.*", "--only=module.*")
	if err != nil {
		t.Fatal(err)
	}
	if got := fmt.Sprint(len(m.Header().Tensors), m.Facts().From); got != "2 map[a_x:[module.a] b_x:[module.b]]" {
		t.Errorf("got %s", got)
	}
	if !array.Of(&m.Header().Tensors[0].Parts[0]).IsMapped() {
		t.Error("a renamed tensor is no slice of the mapping")
	}
}

func TestFlagsThatCannotBeMeantAreRefused(t *testing.T) {
	source := vectors(t, map[string]any{"a.w": []float32{1}, "b.w": []float32{2}})
	other := "--average=" + vectors(t, map[string]any{"a.w": []float32{1, 2}, "c.w": []float32{2}})
	for want, flags := range map[string][]string{
		"--only 'c*' matches no tensor": {"--only=a*", "--only=c*"},
		"write '*w*'":                   {"--drop=w"},
		"matches no tensor":             {"--rename=c=d"},
		`the name "w": "a.w" and "b.w"`: {"--rename=^..="},
		`the name "b.w"`:                {"--rename=a=b"},
		`\1 is no group`:                {`--rename=(a)=\1`},
		"$1_x is no group":              {"--rename=(a)=$1_x"},
		"needs 1 numbers":               {"--weights=1,2"},
		"which is 0":                    {"--average=" + source, "--weights=1,-1"},
		"not a finite number":           {"--weights=nan"},
		`[2], not float32 [1]; lacks "b.w"; also has "c.w"`: {other},
	} {
		if _, err := openWith(t, source, flags...); !errors.Is(err, fault.ErrMisuse) ||
			!strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", flags, err, want)
		}
	}
}

func TestAverage(t *testing.T) {
	const one, next = 0x3f80, 0x3f81 // 1 and 1+2^-7 in bfloat16
	source := vectors(t, map[string]any{
		"m.f": []float32{4, -8}, "m.d": []float64{1}, "m.h": []uint16{one}, "m.c": []complex64{4i},
		"m.same": []int64{7}, "m.step": []int64{1},
	})
	other := vectors(t, map[string]any{
		"m.f": []float64{8, 0}, "m.d": []float64{1 + 0x1p-40}, "m.h": []uint16{next},
		"m.c": []complex64{4}, "m.same": []int64{7}, "m.step": []int64{2},
		"optimizer": []float32{0},
	})
	flags := []string{"--average", other, "--weights=3,1", "--drop=optimizer", `--rename=^m\.=`}
	m, err := openWith(t, source, flags...)
	if err != nil {
		t.Fatal(err)
	}
	wantVector[float32](t, m, "f", 5, -6)
	wantVector(t, m, "d", 1+0x1p-42)
	wantVector[uint16](t, m, "h", one)
	wantVector[complex64](t, m, "c", 1+3i)
	wantVector[int64](t, m, "step", 1)
	if notes := m.Notes(); len(notes) != 1 || !strings.HasSuffix(notes[0], `: "step"`) ||
		!slices.Contains(m.Paths(), other) {
		t.Errorf("got the notes %q and the files %q", notes, m.Paths())
	}
	if m, err = openWith(t, source, append(flags, "--dtype=float32")...); err != nil {
		t.Fatal(err)
	}
	wantVector[float32](t, m, "h", 1+0x1p-9) // it was not rounded to bfloat16 on the way
}
