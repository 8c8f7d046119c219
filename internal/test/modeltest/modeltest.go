// Package modeltest helps the tests that open and edit models. It is separate from package fixture because it imports
// the parsers, whose own tests import fixture.
package modeltest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/tree"
)

// Files is the content of a folder, by path.
type Files map[string][]byte

// Write returns a temporary folder that holds the files.
func (f Files) Write(t *testing.T) string {
	dir := t.TempDir()
	for name, data := range f {
		fixture.Write(t, data, dir, name)
	}
	return dir
}

// ShardOf returns a safetensors file of alternating names and contents.
func ShardOf(pairs ...string) []byte {
	vectors := map[string][]byte{}
	for pair := range slices.Chunk(pairs, 2) {
		vectors[pair[0]] = []byte(pair[1])
	}
	return fixture.Safetensors(vectors)
}

// MustOpen opens a model until the test ends.
func MustOpen(t *testing.T, source string) *model.Model {
	t.Helper()
	m, err := load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

// ReadPart returns the bytes that a part is served as.
func ReadPart(m *model.Model, part *tensor.Part) ([]byte, error) {
	reader, err := m.Store().Open(context.Background(), array.Of(part))
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(reader.Section(context.Background()))
}

// WantContents compares the bytes of each tensor's first part.
func WantContents(t *testing.T, m *model.Model, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, tensor := range m.Header().Tensors {
		data, err := ReadPart(m, &tensor.Parts[0])
		if err != nil {
			t.Fatal(err)
		}
		got[tensor.Name] += string(data)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// WantRefusal expects opening source to fail with an error of that kind, which names the source and contains the words.
func WantRefusal(t *testing.T, source string, kind error, words ...string) {
	t.Helper()
	_, err := load.Open(t.Context(), source, load.Options{})
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range append(words, source) {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

// TextFiles converts texts, by path, to Files.
func TextFiles(texts map[string]string) Files {
	all := Files{}
	for name, text := range texts {
		all[name] = []byte(text)
	}
	return all
}

// OneByte is the sidecar of a dense tensor.
const OneByte = `{"dtype": "uint8", "shape": [1]}`

// SparseSidecar is that of a tensor with the parts i and v.
const SparseSidecar = `{"dtype": "uint8", "shape": [4], "layout": "x", "parts": {"i": {}, "v": {}}}`

// ToEdit opens a small model for tests of editing. It has plain names, a name with both a slash and a dot, a name that
// differs from its path, and a tensor in parts.
func ToEdit(t *testing.T) *model.Model {
	return MustOpen(t, TextFiles(map[string]string{
		sidecar.MetadataName: "{}",

		"l.a.bin": "aa", "l.a.json": `{"dtype": "uint8", "shape": [2], "attributes": {"k": 1}}`,
		"l.b.bin": "b", "l.b.json": OneByte, "g/h.w.bin": "w", "g/h.w.json": OneByte,
		"odd.bin": "o", "odd.json": `{"name": "/odd", "dtype": "uint8", "shape": [1]}`,
		"s.json": SparseSidecar, "s/i.bin": "i", "s/i.json": OneByte, "s/v.bin": "v", "s/v.json": OneByte,
	}).Write(t))
}

// Describe gives "name=part:dtype[shape]bytes" for each tensor, and leaves out uint8[1].
func Describe(t *testing.T, m *model.Model) (lines []string) {
	for _, each := range m.Header().Tensors {
		line := each.Name + "="
		for _, part := range each.Parts {
			data, err := ReadPart(m, &part)
			if err != nil {
				t.Fatal(err)
			}
			label := strings.TrimPrefix(part.Name+":", ":")
			kind := strings.TrimPrefix(fmt.Sprintf("%s %d", part.DType, []int64(part.Shape)), "uint8 [1]")
			line += label + kind + string(data)
		}
		lines = append(lines, line)
	}
	return lines
}

// WantChanges compares with want the names of the lines that were removed, marked "-", and the lines that were added.
func WantChanges(t *testing.T, before, after []string, want string) {
	t.Helper()
	var got []string
	for _, line := range before {
		if !slices.Contains(after, line) {
			got = append(got, "-"+strings.Split(line, "=")[0])
		}
	}
	got = append(got, slices.DeleteFunc(after, func(line string) bool { return slices.Contains(before, line) })...)
	if strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// CopyOfMount returns the files that a mount would show.
func CopyOfMount(t *testing.T, m *model.Model, nest bool) Files {
	layout, copied := tree.New(m.Header(), nest), Files{}
	var walk func(tree.Node)
	walk = func(folder tree.Node) {
		for _, node := range layout.List(folder, 0) {
			var err error
			switch layout.Kind(node) {
			case tree.Folder:
				walk(node)
			case tree.Data:
				copied[layout.Path(node)], err = ReadPart(m, layout.Part(node))
			default:
				copied[layout.Path(node)], err = io.ReadAll(layout.Text(node))
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	walk(tree.Root)
	return copied
}
