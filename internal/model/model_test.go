package model

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

type files map[string][]byte

func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, data := range f {
		fixture.Write(t, data, dir, name)
	}
	return dir
}

// shardOf returns a safetensors file of alternating names and contents.
func shardOf(pairs ...string) []byte {
	vectors := map[string][]byte{}
	for pair := range slices.Chunk(pairs, 2) {
		vectors[pair[0]] = []byte(pair[1])
	}
	return fixture.Safetensors(vectors)
}

func mustOpen(t *testing.T, source string) *Model {
	t.Helper()
	m, err := Open(source, Options{CacheDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func readPart(m *Model, part *tensor.Part) ([]byte, error) {
	reader, err := m.Content().Open(part)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	return io.ReadAll(io.NewSectionReader(reader, 0, reader.Size()))
}

func wantContents(t *testing.T, m *Model, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for _, tensor := range m.Header().Tensors {
		data, err := readPart(m, &tensor.Parts[0])
		if err != nil {
			t.Fatal(err)
		}
		got[tensor.Name] += string(data)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func wantRefusal(t *testing.T, source string, kind error, words ...string) {
	t.Helper()
	_, err := Open(source, Options{})
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range append(words, source) {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("%q lacks %q", err, word)
		}
	}
}

// Mount tests check these cases in full. This keeps their bytes checked where there is no FUSE.
func TestKnownAnswers(t *testing.T) {
	for _, c := range fixture.Cases(t) {
		t.Run(c.Name, func(t *testing.T) {
			m := mustOpen(t, c.Source)
			for _, want := range c.Tensors {
				i := slices.IndexFunc(m.Header().Tensors, func(t tensor.Tensor) bool { return t.Name == want.Name })
				if i < 0 {
					t.Fatalf("no tensor %q", want.Name)
				}
				if slices.Contains(c.Unreadable, want.Name) {
					continue
				}
				for _, part := range m.Header().Tensors[i].Parts {
					data, err := readPart(m, &part)
					if err != nil || fixture.SHA256(data) != cmp.Or(want.SHA256, want.Parts[part.Name].SHA256) {
						t.Errorf("%q %s: wrong bytes, or %v", want.Name, part.Name, err)
					}
				}
			}
		})
	}
}

func TestShardIndexes(t *testing.T) {
	const name = "model.safetensors.index.json"
	model := func(index string) string {
		return filepath.Join(files{
			name: []byte(index), "one": shardOf("a", "a1", "b", "b1"), "two": shardOf("b", "b2", "c", "c2"),
			"cut": shardOf("a", "0123456789")[:68],
		}.write(t), name)
	}
	t.Run("the index decides, and leaves nothing out", func(t *testing.T) {
		m := mustOpen(t, model(`{"metadata": {"total_size": 4}, "weight_map": {"a": "one", "b": "two"}}`))
		wantContents(t, m, map[string]string{"a": "a1", "b": "b2", "c": "c2"})
		if len(m.Notes()) != 1 || m.Header().Metadata["total_size"] == nil {
			t.Errorf("notes %q, metadata %v", m.Notes(), m.Header().Metadata)
		}
	})
	t.Run("escapes, and a tensor listed twice", func(t *testing.T) {
		m := mustOpen(t, model(`{"weight_map": {"b": "one", "\u0061" : ".\/one", "g\"}": [ "two" ], "b": "tw\u006f" }}`))
		wantContents(t, m, map[string]string{"a": "a1", "b": "b2", "c": "c2"})
	})
	t.Run("saved on Windows", func(t *testing.T) {
		m := mustOpen(t, model("\ufeff\r\n{\r\n\t\"weight_map\": {\"a\": \"one\", \"b\": \"./one\"}\r\n}\r\n"))
		wantContents(t, m, map[string]string{"a": "a1", "b": "b1"})
		utf16 := "\xff\xfe" + strings.Join(strings.Split(`{"weight_map": {"a": "one", "b": "one"}}`, ""), "\x00") + "\x00"
		wantContents(t, mustOpen(t, model(utf16)), map[string]string{"a": "a1", "b": "b1"})
	})
	wantRefusal(t, model("// a comment\n{}"), tensor.ErrMalformed, "not a valid shard index", "'/'")
	wantRefusal(t, model(`{"weight_map": {"a": "gone"}}`), fs.ErrNotExist, "gone")
	wantRefusal(t, model(`{"weight_map": {"a": "cut"}}`), tensor.ErrTruncated, `"cut"`, "68")
	wantRefusal(t, model(`{"weight_map": {"c": "one"}}`), tensor.ErrMalformed, `"c"`, `"one"`)
	wantRefusal(t, model(`{"weight_map": {"a": "../one"}}`), tensor.ErrMalformed, "../one")
	wantRefusal(t, model(`{"weight_map": {"a": "`+name+`"}}`), tensor.ErrMalformed, "shard")
	wantRefusal(t, model(`{"weight_map": {"a": 1}}`), tensor.ErrMalformed, "index")
	wantRefusal(t, model(`{"hidden_size": 768}`), tensor.ErrMalformed, "weight_map")
}

func TestSortByNameIsStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var got []tensor.Tensor
		for i, name := range rapid.SliceOf(rapid.StringMatching("[ab]{0,2}")).Draw(t, "names") {
			got = append(got, tensor.Tensor{Name: name, Shape: tensor.Shape{int64(i)}})
		}
		want := slices.Clone(got)
		slices.SortStableFunc(want, func(a, b tensor.Tensor) int { return strings.Compare(a.Name, b.Name) })
		sortByName(got)
		if !slices.EqualFunc(got, want, func(a, b tensor.Tensor) bool { return a.Shape[0] == b.Shape[0] }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAPayloadDoesNotDecideTheFormat(t *testing.T) {
	payload := strings.Repeat(hdf5Magic, 100)
	header := fmt.Sprintf("\x93NUMPY\x01\x00\x76\x00%-117s\n", "{'descr': '|u1', 'fortran_order': False, 'shape': (800,)}")
	wantContents(t, mustOpen(t, files{"a.npy": []byte(header + payload)}.write(t)), map[string]string{"a": payload})
}
