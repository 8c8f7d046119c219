package tree_test

import (
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/tree"
)

type namedStep struct {
	tensor.Step
	name string
}

func (s namedStep) Name() string { return s.name }
func (s namedStep) Key() string  { return s.name }

func TestSidecars(t *testing.T) {
	packed := sparse("adj", "w", "a/b")
	packed.DType, packed.Shape = tensor.Float4E2M1FN, tensor.Shape{1 << 32, 1 << 32}
	packed.Attributes = map[string]any{"scale": math.Inf(1)}
	packed.Parts[0] = tensor.Part{Name: "w", DType: tensor.Unknown("F3"), Err: errors.New("unknown length")}
	files := tree.New(newModel(packed), false)
	for path, want := range map[string]string{
		"adj/a%2Fb.json": `{
  "name": "a/b",
  "dtype": "float32",
  "shape": [2, 3],
  "layout": "dense",
  "numel": 6,
  "nbytes": 24
}
`,
		"adj.json": `{
  "name": "adj",
  "dtype": "float4_e2m1fn",
  "shape": [4294967296, 4294967296],
  "layout": "sparse_csr",
  "numel": 18446744073709551616,
  "nbytes": 24,
  "block": {
    "elements": 2,
    "bytes": 1
  },
  "error": "unknown length",
  "attributes": {
    "scale": "Infinity"
  },
  "parts": {
    "a/b": {
      "name": "a/b",
      "dtype": "float32",
      "shape": [2, 3],
      "layout": "dense",
      "numel": 6,
      "nbytes": 24
    },
    "w": {
      "name": "w",
      "dtype": "F3",
      "shape": [],
      "layout": "dense",
      "numel": 1,
      "nbytes": 0,
      "error": "unknown length"
    }
  }
}
`,
	} {
		if got := read(t, files, path); got != want {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

func TestFilteredIndex(t *testing.T) {
	model := newModel(dense("a"), dense("b"), sparse("c", "v"))
	part := &model.Tensors[2].Parts[0]
	part.Offset, part.Length, part.Digest = 64, 9, &tensor.Digest{Algorithm: "crc32c", Sum: "0a0b0c0d"}
	part.Steps = []tensor.Step{namedStep{name: "zstd"}, namedStep{name: "swap"}}
	const want = `{"schema": 1, "format": "zt", "version": "1.2.0", "tensors": [
{"name": "b", "dtype": "float32", "shape": [2, 3], "layout": "dense", "numel": 6, "nbytes": 24, "path": "b", ` +
		`"storage": {"file": "model.zt", "offset": 0, "length": 24, "encoding": "raw"}, "tied_to": "a"},
{"name": "c", "dtype": "float32", "shape": [2, 3], "layout": "sparse_csr", "numel": 6, "nbytes": 24, "parts": {"v": ` +
		`{"name": "v", "dtype": "float32", "shape": [2, 3], "layout": "dense", "numel": 6, "nbytes": 24, ` +
		`"path": "c/v", ` +
		`"storage": {"file": "model.zt", "offset": 64, "length": 9, "encoding": "zstd+swap", ` +
		`"digest": "crc32c:0a0b0c0d"}}}, ` +
		`"path": "c", "storage": {"file": "model.zt"}}
]}
`
	var got strings.Builder
	err := tree.New(model, false).WriteIndex(&got, func(t *tensor.Tensor) bool { return t.Name != "a" }, nil)
	if err != nil || got.String() != want {
		t.Errorf("got %s, %v, want %s", &got, err, want)
	}
}

func TestIndexReadsEqualWriteIndex(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		files := tree.New(drawModel(t), false)
		var written strings.Builder
		if err := files.WriteIndex(&written, nil, nil); err != nil ||
			written.String() != read(t, files, "__index__.json") {
			t.Fatalf("WriteIndex differs from the file: %v", err)
		}
		offset := rapid.IntRange(0, written.Len()).Draw(t, "offset")
		buffer := make([]byte, rapid.IntRange(1, 2000).Draw(t, "length"))
		want := written.String()[offset:min(offset+len(buffer), written.Len())]
		n, err := files.Text(resolve(t, files, "__index__.json")).ReadAt(buffer, int64(offset))
		if string(buffer[:n]) != want || errors.Is(err, io.EOF) != (n < len(buffer)) {
			t.Fatalf("got %q, %v, want %q", buffer[:n], err, want)
		}
	})
}

func TestTies(t *testing.T) {
	for name, c := range map[string]struct {
		change func(x, y *tensor.Part)
		tied   bool
	}{
		"same bytes":   {func(_, _ *tensor.Part) {}, true},
		"other offset": {func(_, y *tensor.Part) { y.Offset++ }, false},
		"other length": {func(_, y *tensor.Part) { y.Length++ }, false},
		"other file":   {func(_, y *tensor.Part) { y.File = fixture.File("shard", nil) }, false},
		"other steps":  {func(_, y *tensor.Part) { y.Steps = []tensor.Step{namedStep{name: "swap"}} }, false},
		"empty":        {func(x, y *tensor.Part) { x.Size, y.Size = 0, 0 }, false},
		"unservable":   {func(x, y *tensor.Part) { x.Err, y.Err = io.EOF, io.EOF }, false},
	} {
		header := newModel(dense("a"), sparse("b", "empty", "values"))
		header.Tensors[1].Parts[0] = tensor.Part{Name: "empty", File: source, Offset: 99}
		c.change(&header.Tensors[0].Parts[0], &header.Tensors[1].Parts[1])
		files := model.FindTies(header.Tensors)
		_, ownerTied := files.TiedTo(0)
		if first, tied := files.TiedTo(1); ownerTied || tied != c.tied || tied && first != 0 {
			t.Errorf("%s: tied to %d: %v; the owner is tied: %v", name, first, tied, ownerTied)
		}
	}
}
