package quant

import (
	"encoding/binary"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform"
)

// A stored is a tensor of a hand-made checkpoint, with safetensors' name for its type.
type stored struct {
	dtype string
	shape []int
	data  any
}

type tensors map[string]stored

func (s tensors) with(more tensors) tensors {
	all := maps.Clone(s)
	maps.Copy(all, more)
	return all
}

// zeros returns a tensor whose values do not matter.
func zeros(dtype string, shape ...int) stored {
	size := map[string]int{"I16": 2, "F32": 4, "I32": 4, "U32": 4}[dtype]
	size = max(size, 1)
	for _, side := range shape {
		size *= side
	}
	return stored{dtype, shape, make([]byte, size)}
}

func scalar(value float32) stored { return stored{"F32", []int{}, value} }

func text(content string) stored { return stored{"U8", []int{len(content)}, []byte(content)} }

// A handMade is a safetensors file, named wan.safetensors unless it has side files.
type handMade struct {
	tensors  tensors
	metadata map[string]string
	files    map[string]string
}

func (h handMade) encode(t *testing.T) []byte {
	t.Helper()
	header, data := map[string]any{}, []byte{}
	if h.metadata != nil {
		header["__metadata__"] = h.metadata
	}
	for _, name := range slices.Sorted(maps.Keys(h.tensors)) {
		start, each := len(data), h.tensors[name]
		data, _ = binary.Append(data, binary.LittleEndian, each.data)
		header[name] = map[string]any{"dtype": each.dtype, "shape": each.shape, "data_offsets": []int{start, len(data)}}
	}
	encoded, err := json.Marshal(header)
	if err != nil {
		t.Fatal(err)
	}
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(encoded))), encoded, data)
}

func (h handMade) open(t *testing.T) *model.Model {
	t.Helper()
	name, files := "model.safetensors", modeltest.TextFiles(h.files)
	if h.files == nil {
		name = "wan.safetensors"
	}
	files[name] = h.encode(t)
	return modeltest.MustOpen(t, filepath.Join(files.Write(t), name))
}

func configured(settings string) map[string]string { return map[string]string{"config.json": settings} }

// wantValues compares the names and the unrounded values of all tensors.
func wantValues(t *testing.T, m *model.Model, want map[string][]float32) {
	t.Helper()
	got := map[string][]float32{}
	for _, each := range m.Header().Tensors {
		data, err := m.Store().ReadAll(t.Context(), array.Cast(transform.Exact(&each), tensor.Float32), 1<<20)
		if err != nil {
			t.Fatal(err)
		}
		got[each.Name] = make([]float32, len(data)/4)
		if _, err := binary.Decode(data, binary.LittleEndian, got[each.Name]); err != nil {
			t.Fatal(err)
		}
	}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// wantRefused expects --dequantize to refuse with these words, and --dtype to refuse too. It returns both messages.
func wantRefused(t *testing.T, m *model.Model, words string) string {
	t.Helper()
	_, err := Dequantize(t.Context(), m)
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("--dequantize: got %v, want %q", err, words)
	}
	_, castErr := Mark("--dtype")(t.Context(), m)
	if castErr == nil {
		t.Fatal("--dtype takes it")
	}
	return err.Error() + castErr.Error()
}
