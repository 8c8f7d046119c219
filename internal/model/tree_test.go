package model

import (
	"maps"
	"reflect"
	"testing"

	"tensorfs/formats/tensor"
)

func textFiles(texts map[string]string) files {
	all := files{}
	for name, text := range texts {
		all[name] = []byte(text)
	}
	return all
}

const oneByte = `{"dtype": "uint8", "shape": [1]}`

func TestSidecarsRuleAnEditedTree(t *testing.T) {
	texts := map[string]string{
		"a/b.bin": "1", "a/b.json": `{"name": "a.b", "dtype": "uint8", "shape": []}`,
		"a/new.bin": "2", "a/new.json": "\ufeff" + oneByte + "\r\n", "a/._new.json": "\x00\x05",
		"old.bin": "34", "old.json": `{"name": "renamed", "dtype": "int16", "shape": [1], "numel": 9, "nbytes": 9}`,
		"odd.bin": "567", "odd.json": `{"dtype": "f24", "shape": [1], "nbytes": 3}`,
		"config.json": `{"dtype": "float32"}`,
	}
	want := map[string]string{"a.b": "1", "a.new": "2", "renamed": "34", "odd": "567"}
	wantContents(t, mustOpen(t, textFiles(texts).write(t)), want)
	texts[treeIndex] = "stale"
	wantContents(t, mustOpen(t, textFiles(texts).write(t)), want)
	deep := map[string]string{"a/w.bin": "1", "a/w.json": oneByte, "b/c/w.bin": "2", "b/c/w.json": oneByte}
	wantContents(t, mustOpen(t, textFiles(deep).write(t)), map[string]string{"a/w": "1", "b/c/w": "2"})
}

func TestATreeKeepsPartsNumbersAndErrors(t *testing.T) {
	const numbers = `{"n": [1, -1, 1.0]}`
	header := mustOpen(t, textFiles(map[string]string{
		treeMetadata: numbers, "bad.json": `{"dtype": "uint8", "shape": [1], "error": "no codec"}`,
		"q.json":     `{"dtype": "uint8", "shape": [1], "layout": "x", "attributes": ` + numbers + `, "parts": {"data": {}}}`,
		"q/data.bin": "1", "q/data.json": oneByte, "q/other.bin": "2", "q/other.json": oneByte,
	}).write(t)).Header()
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
		"w.bin: it has 3 bytes, but its sidecar says 1": {"w.bin": "123", "w.json": oneByte},
		"w.bin: it has no sidecar":                      {"w.bin": "1"},
		`"w.bin", is missing`:                           {"w.json": oneByte},
		"w.json: its JSON is not valid":                 {"w.json": "{"},
		"w.json: a sidecar needs":                       {"w.bin": "1", "w.json": `{"dtype": "uint8"}`},
		`w.json: its part "p"`:                          {"w.json": `{"dtype": "uint8", "shape": [], "layout": "x", "parts": {"p": {}}}`},
	} {
		all := files{treeMetadata: []byte("{}")}
		maps.Copy(all, textFiles(texts))
		wantRefusal(t, all.write(t), tensor.ErrMalformed, words)
	}
}

func TestAModelFolderIsNoTree(t *testing.T) {
	folder := files{"pytorch_model.bin": shardOf("a", "1"), "pytorch_model.json": []byte("{}"), "config.json": []byte(oneByte)}
	wantContents(t, mustOpen(t, folder.write(t)), map[string]string{"a": "1"})
}

func TestATreeKeepsWhatOneFormatAloneHas(t *testing.T) {
	tensors := mustOpen(t, textFiles(map[string]string{
		"gguf.json": `{"dtype": "q8_1", "shape": [32], "nbytes": 40}`, "gguf.bin": string(make([]byte, 40)),
		"torch.json": `{"dtype": "int8", "shape": [], "layout": "per_tensor_affine", "attributes": {"zero_point": 3}, "parts": {}}`,
	}).write(t)).Header().Tensors
	if tensors[0].DType != tensor.Unknown("q8_1") || tensors[1].Attributes["zero_point"] != uint64(3) {
		t.Errorf("got %+v", tensors)
	}
}
