package load_test

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/tree"
)

// FuzzModel does with a file what a mount does.
func FuzzModel(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		// Some cases are folders, and large ones leave the fuzzer few runs.
		if data, err := os.ReadFile(c.Source); err == nil && len(data) <= 32<<10 {
			f.Add(data, len(data)%2 == 0)
		}
	}
	options := load.Options{CacheDir: f.TempDir(), NoVerify: true} // digests would turn most changes away
	f.Fuzz(func(t *testing.T, data []byte, nest bool) {
		if m, err := load.Bytes(data, options); err == nil {
			readEverything(t, m, nest)
		}
	})
}

func FuzzShardIndex(f *testing.F) {
	f.Add([]byte(`{"metadata": {"total_size": 2, "n": [-1, 1e3]},
		"weight_map": {"a": "1.safetensors", "\u0062": "2.safetensors"}}`))
	f.Add([]byte("\ufeff" + `{"weight_map": {"/layers": ["1.safetensors", "2.safetensors"], "a": null}}`))
	dir := f.TempDir()
	fixture.Write(f, fixture.Safetensors(map[string][]byte{"a": {1}}), dir, "1.safetensors")
	fixture.Write(f, fixture.Safetensors(map[string][]byte{"a": {2}, "b": {3}}), dir, "2.safetensors")
	options := load.Options{CacheDir: f.TempDir()}
	f.Fuzz(func(t *testing.T, index []byte) {
		if m, err := load.Open(t.Context(), fixture.Write(t, index, dir, "model.safetensors.index.json"),
			options); err == nil {
			readEverything(t, m, false)
		}
	})
}

func FuzzSidecars(f *testing.F) {
	const sparse = `{"dtype": "uint8", "shape": [9], "layout": "sparse_coo",
		"attributes": {"n": 1}, "parts": {"coords": {}, "values": {}}}`
	f.Add(sparse, `{"dtype": "int64", "shape": [1, 1]}`, `{"name": "values", "dtype": "uint8", "shape": [1]}`,
		`{"n": [1, -1, 1.5]}`)
	f.Add(`{"dtype": "uint8", "shape": [1], "error": "no codec"}`, `{"dtype": "f64x", "shape": [], "nbytes": 8}`,
		OneByte, `{}`)
	dir := f.TempDir()
	fixture.Write(f, []byte{3, 0, 0, 0, 0, 0, 0, 0}, dir, "t/coords.bin")
	fixture.Write(f, []byte{7}, dir, "t/values.bin")
	options := load.Options{CacheDir: f.TempDir()}
	f.Fuzz(func(t *testing.T, whole, coords, values, metadata string) {
		for name, text := range map[string]string{"t.json": whole, "t/coords.json": coords,
			"t/values.json": values, sidecar.MetadataName: metadata} {
			fixture.Write(t, []byte(text), dir, name)
		}
		if m, err := load.Open(t.Context(), dir, options); err == nil {
			readEverything(t, m, true)
		}
	})
}

// readEverything visits each file of the tree and its views, then closes m.
func readEverything(t *testing.T, m *model.Model, nest bool) {
	defer m.Close()
	layout := tree.New(m.Header(), nest)
	hidden, _ := layout.Lookup(tree.Root, ".tensorfs")
	allSmall := !slices.ContainsFunc(m.Header().Tensors, func(each tensor.Tensor) bool {
		return slices.ContainsFunc(each.Parts, isLarge)
	})
	for pending := []tree.Node{tree.Root, hidden}; len(pending) > 0; pending = pending[1:] {
		for name, node := range layout.List(pending[0], 0) {
			if found, _ := layout.Lookup(pending[0], name); found != node {
				t.Fatalf("%q is listed, but its name leads elsewhere", layout.Path(node))
			}
			size, part := layout.Size(node), layout.Part(node)
			switch text := layout.Text(node); {
			case size < 0:
				t.Fatalf("%q has %d bytes", layout.Path(node), size)
			case layout.Kind(node) == tree.Folder:
				pending = append(pending, node)
			case text != nil:
				if got, err := io.ReadAll(text); err != nil || int64(len(got)) != size || !json.Valid(got) {
					t.Fatalf("%q is not JSON of %d bytes: %.500q, %v", layout.Path(node), size, got, err)
				}
			case layout.Kind(node) == tree.Data && (allSmall || part != nil && !isLarge(*part)):
				readBothEnds(t, m, layout, node)
			}
		}
	}
}

const smallPart = 1 << 18

func isLarge(part tensor.Part) bool {
	return part.Size > smallPart ||
		slices.ContainsFunc(part.Steps, func(step tensor.Step) bool { return step.Size() > smallPart })
}

// readBothEnds reads a small file whole. A view of small parts can be of any size.
func readBothEnds(t *testing.T, m *model.Model, layout *tree.Tree, node tree.Node) {
	reader, err := m.Store().Open(context.Background(), layout.Array(node))
	if err != nil {
		return
	}
	defer reader.Close()
	size := layout.Size(node)
	buffer := make([]byte, min(size, smallPart))
	for _, offset := range slices.Compact([]int64{0, size - int64(len(buffer))}) {
		// a wrapped EOF is a refusal
		if n, err := reader.Section(context.Background()).ReadAt(buffer, offset); n < len(buffer) &&
			(err == nil || err == io.EOF) {
			t.Fatalf("%q has %d bytes, but ends at %d", layout.Path(node), size, offset+int64(n))
		}
	}
}
