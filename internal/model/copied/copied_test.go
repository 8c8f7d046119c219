package copied_test

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/model/sidecar"
)

func TestSidecarsRuleAnEditedTree(t *testing.T) {
	texts := map[string]string{
		"a/b.bin": "1", "a/b.json": `{"name": "a.b", "dtype": "uint8", "shape": []}`,
		"a/new.bin": "2", "a/new.json": "\ufeff" + OneByte + "\r\n", "a/._new.json": "\x00\x05",
		"old.bin": "34", "old.json": `{"name": "renamed", "dtype": "int16", "shape": [1], "numel": 9, "nbytes": 9}`,
		"odd.bin": "567", "odd.json": `{"dtype": "f24", "shape": [1], "nbytes": 3}`,
		"config.json": `{"dtype": "float32"}`,
	}
	want := map[string]string{"a.b": "1", "a.new": "2", "renamed": "34", "odd": "567"}
	WantContents(t, MustOpen(t, TextFiles(texts).Write(t)), want)
	texts[sidecar.IndexName] = "stale"
	WantContents(t, MustOpen(t, TextFiles(texts).Write(t)), want)
	deep := map[string]string{"a/w.bin": "1", "a/w.json": OneByte, "b/c/w.bin": "2", "b/c/w.json": OneByte}
	WantContents(t, MustOpen(t, TextFiles(deep).Write(t)), map[string]string{"a/w": "1", "b/c/w": "2"})
}

func TestATreeKeepsPartsNumbersAndErrors(t *testing.T) {
	const numbers = `{"n": [1, -1, 1.0]}`
	header := MustOpen(t, TextFiles(map[string]string{
		sidecar.MetadataName: numbers, "bad.json": `{"dtype": "uint8", "shape": [1], "error": "no codec"}`,
		"q.json": `{"dtype": "uint8", "shape": [1], "layout": "x", "attributes": ` + numbers +
			`, "parts": {"data": {}}}`,
		"q/data.bin": "1", "q/data.json": OneByte, "q/other.bin": "2", "q/other.json": OneByte,
	}).Write(t)).Header()
	if header.Format != "tree" || len(header.Tensors) != 3 {
		t.Fatalf("got %+v", header)
	}
	want, q := map[string]any{"n": []any{uint64(1), int64(-1), 1.0}}, header.Tensors[1]
	if !reflect.DeepEqual(header.Metadata, want) || !reflect.DeepEqual(q.Attributes, want) ||
		len(q.Parts) != 1 || q.Parts[0].Name != "data" || header.Tensors[0].Err() == nil {
		t.Errorf("got %+v", header)
	}
}

func TestABrokenTreeIsRefused(t *testing.T) {
	for words, texts := range map[string]map[string]string{
		"w.bin: it has 3 bytes, but its sidecar says 1": {"w.bin": "123", "w.json": OneByte},
		"w.bin: it has no sidecar":                      {"w.bin": "1"},
		`"w.bin", is missing`:                           {"w.json": OneByte},
		"w.json: its JSON is not valid":                 {"w.json": "{"},
		"w.json: a sidecar needs":                       {"w.bin": "1", "w.json": `{"dtype": "uint8"}`},
		`w.json: its part "p"`: {
			"w.json": `{"dtype": "uint8", "shape": [], "layout": "x", "parts": {"p": {}}}`,
		},
	} {
		all := Files{sidecar.MetadataName: []byte("{}")}
		maps.Copy(all, TextFiles(texts))
		WantRefusal(t, all.Write(t), tensor.ErrMalformed, words)
	}
}

func TestAModelFolderIsNoTree(t *testing.T) {
	folder := Files{"pytorch_model.bin": ShardOf("a", "1"), "pytorch_model.json": []byte("{}"),
		"config.json": []byte(OneByte)}
	WantContents(t, MustOpen(t, folder.Write(t)), map[string]string{"a": "1"})
}

func TestATreeKeepsWhatOneFormatAloneHas(t *testing.T) {
	tensors := MustOpen(t, TextFiles(map[string]string{
		"gguf.json": `{"dtype": "q8_1", "shape": [32], "nbytes": 40}`, "gguf.bin": string(make([]byte, 40)),
		"torch.json": `{"dtype": "int8", "shape": [], "layout": "per_tensor_affine",
			"attributes": {"zero_point": 3}, "parts": {}}`,
	}).Write(t)).Header().Tensors
	if tensors[0].DType != tensor.Unknown("q8_1") || tensors[1].Attributes["zero_point"] != uint64(3) {
		t.Errorf("got %+v", tensors)
	}
}

func TestMovedFilesAreNamedByTheirPaths(t *testing.T) {
	m := ToEdit(t)
	for _, c := range []struct {
		nest        bool
		moves, want string // FROM>TO moves, and FROM+TO copies, a stem or a folder
	}{
		{false, "", ""},
		{true, "", ""},
		{false, "l.b>l.c", "-l.b, l.c=b"},
		{false, "l.b>l/b", "-l.b, l/b=b"},
		{false, "l.b+c", "c=b"},
		{false, "g>k", "-g/h.w, k/h.w=w"},
		{false, "s>t", "-s, t=i:iv:v"},
		{false, "s+t", "t=i:iv:v"},
		{false, "l.b>t odd>l.b t>odd", "-/odd, -l.b, /odd=b, l.b=o"},
		{false, "s/i>t s/v>s/i t>s/v", "-s, s=i:vv:i"},
		{false, "l.b+s/v", "-s, s=i:iv:b"},
		{false, "s/v+s/copy s/v+u", "s/copy=v, u=v"},
		{false, "s/v>s/renamed", ""},
		{true, "l>m/n", "-l.a, -l.b, m.n.a=uint8 [2]aa, m.n.b=b"},
		{true, "g/h/w>g/h/x", "-g/h.w, g/h.x=w"},
		{true, "g>k", "-g/h.w, k/h.w=w"},
		{true, "s>l/s", "-s, l.s=i:iv:v"},
	} {
		t.Run(c.moves, func(t *testing.T) {
			copied := CopyOfMount(t, m, c.nest)
			for move := range strings.FieldsSeq(c.moves) {
				from, to, _ := strings.Cut(strings.ReplaceAll(move, "+", ">"), ">")
				for name, data := range maps.Clone(copied) {
					if rest, found := strings.CutPrefix(name, from); found &&
						(rest == ".bin" || rest == ".json" || rest[0] == '/') {
						copied[to+rest] = data
						if strings.Contains(move, ">") {
							delete(copied, name)
						}
					}
				}
			}
			edited := MustOpen(t, copied.Write(t))
			WantChanges(t, Describe(t, m), Describe(t, edited), c.want)
		})
	}
}

func TestASidecarsNameCountsUnlessTheIndexHasIt(t *testing.T) {
	m := ToEdit(t)
	copied := CopyOfMount(t, m, false)
	copied["l.b.json"] = []byte(`{"name": "v", "dtype": "uint8", "shape": [1]}`)
	edited := MustOpen(t, copied.Write(t))
	WantChanges(t, Describe(t, m), Describe(t, edited), "-l.b, v=b")
}
