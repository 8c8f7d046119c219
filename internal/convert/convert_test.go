package convert

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func isInSource(err error) bool { return errors.As(err, new(*SourceError)) }

func open(t *testing.T, source string) *model.Model {
	m := must(load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()}))
	t.Cleanup(func() { m.Close() })
	return m
}

// letters returns a model with a tensor of one byte for each letter.
func letters(t *testing.T, text string) *model.Model {
	tensors := map[string][]byte{}
	for i := range text {
		tensors[fmt.Sprint("w", i)] = []byte{text[i]}
	}
	return open(t, fixture.Write(t, fixture.Safetensors(tensors), t.TempDir(), "source"))
}

// lettersIn returns the letters in the sources, or "" if one is refused.
func lettersIn(sources ...string) (text string) {
	for _, source := range sources {
		m, err := load.Open(context.Background(), source, load.Options{})
		if err != nil {
			return ""
		}
		for _, t := range m.Header().Tensors {
			part := t.Parts[0]
			text += string(must(io.ReadAll(io.NewSectionReader(part.File, part.Offset, part.Length))))
		}
		m.Close()
	}
	return text
}

// loadAsTransformers takes the single file, else all that is in the files that the index names, else a
// pytorch_model.bin.
func loadAsTransformers(out string) string {
	if _, err := os.Stat(out); err == nil {
		return lettersIn(out)
	}
	return loadByIndex(out)
}

func loadByIndex(out string) string {
	text, err := os.ReadFile(out + ".index.json")
	if err != nil {
		return "pytorch_model.bin"
	}
	var index struct {
		Homes map[string]string `json:"weight_map"`
	}
	must(0, json.Unmarshal(text, &index))
	var shards []string
	for _, name := range index.Homes {
		shards = append(shards, filepath.Join(filepath.Dir(out), name))
	}
	slices.Sort(shards)
	return lettersIn(slices.Compact(shards)...)
}

// stopAfter makes only the first changes of a conversion, as a kill would, and reports whether those were all.
func stopAfter(t *testing.T, changes int, m *model.Model, options Options) bool {
	j := newJob(t.Context(), m, options)
	outputs := must(j.plan())
	if options.Part.Count > 0 {
		outputs = options.Part.share(outputs).missing
	}
	must(0, j.writeAll(outputs[:changes]))
	return changes == len(outputs)
}

func TestAKillAfterAnyChangeLeavesNoMix(t *testing.T) {
	const before, after = "abcdef", "UVWXYZ"
	oldModel, newModel := letters(t, before), letters(t, after)
	for _, c := range []struct {
		name             string
		oldSize, newSize int64
		withoutIndex     bool
	}{
		{"model", 2, 2, false}, {"model", 2, 3, false}, {"model", 3, 2, false}, {"model", 2, 0, false},
		{"model", 0, 2, false},
		{"model", 0, 0, false}, {"model", 2, 2, true}, {"model", 2, 3, true}, {"model", 2, 0, true},
		{"m", 2, 2, false}, {"m", 2, 3, false}, {"m", 2, 0, false}, {"m", 0, 2, false},
	} {
		for changes, done := 0, false; !done; changes++ {
			dir := t.TempDir()
			out := dir + "/" + c.name + ".safetensors"
			must(Run(t.Context(), oldModel, Options{Out: out, MaxShardSize: c.oldSize}))
			if c.withoutIndex {
				must(0, os.Remove(out+".index.json"))
			}
			options := Options{Out: out, MaxShardSize: c.newSize, Force: true}
			done = stopAfter(t, changes, newModel, options)

			allowed := []string{before, after}
			if done {
				allowed = []string{after}
			} else if c.oldSize == c.newSize && c.newSize > 0 || c.name != "model" || c.withoutIndex {
				allowed = append(allowed, "")
			}
			if got := lettersIn(dir); !slices.Contains(allowed, got) {
				t.Errorf("%+v, after %d changes: tensorfs loads %q", c, changes, got)
			}
			got := loadAsTransformers(out)
			if !slices.Contains(allowed, got) &&
				(done || !c.withoutIndex || got != "pytorch_model.bin") {
				t.Errorf("%+v, after %d changes: transformers loads %q", c, changes, got)
			}
			must(Run(t.Context(), newModel, options))
			files := map[int64]int{0: 1, 2: 4, 3: 3}[c.newSize]
			if left := must(os.ReadDir(dir)); lettersIn(dir) != after || len(left) != files {
				t.Errorf("%+v, after %d changes: converting again leaves %v", c, changes, left)
			}
		}
	}
}

func TestOnlyTensorsWithoutNumbersAreLeftOut(t *testing.T) {
	seen := map[bool]int{}
	for _, source := range []string{
		"hdf5/unservable.h5", "numpy/mixed.npz", "onnx/string-tensor.onnx",
		"torch/unservable.pt", "pickles/unread.pt",
	} {
		m := open(t, fixture.Path(source))
		for _, each := range m.Header().Tensors {
			if each.Err() == nil {
				continue
			}
			hidesValues := source == "pickles/unread.pt"
			seen[hidesValues]++
			alone := m.Derive(model.Change{Header: &tensor.Model{Tensors: []tensor.Tensor{each}}})
			result, err := Run(t.Context(), alone, Options{Out: t.TempDir() + "/o.zt", ZT: &zt.Options{}})
			if hidesValues != isInSource(err) ||
				!hidesValues && !strings.Contains(fmt.Sprint(result.Notes), "left out") {
				t.Errorf("%s, %s: got %v, %v", source, each.Name, result, err)
			}
		}
	}
	if seen[true] == 0 || seen[false] < 7 {
		t.Errorf("the fixtures have %v", seen)
	}
}

func TestAnUnreadTensorFailsBothTargetsWithoutAdvisingTheOther(t *testing.T) {
	dir := t.TempDir()
	fixture.Write(t, []byte("{}"), dir, "__metadata__.json")
	fixture.Write(t, []byte(`{"dtype": "unknown", "shape": [], "nbytes": 0, "error": "it is a masked array"}`),
		dir, "w.json")
	m := open(t, dir)
	for _, options := range []Options{{Out: dir + "/o.safetensors"}, {Out: dir + "/o.zt", ZT: &zt.Options{}}} {
		if _, err := Run(t.Context(), m, options); !isInSource(err) || strings.Contains(err.Error(), "write a .zt") {
			t.Errorf("%s: got %v", options.Out, err)
		}
	}
}

func TestBytesThatWereNotReadGetANote(t *testing.T) {
	const size = 0x020000
	pickle := "\x80\x03}X\x01\x00\x00\x00a]B\x00\x00\x02\x00" + strings.Repeat("x", size) + "as." // {"a": [b"xx..."]}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	must(io.WriteString(must(archive.CreateHeader(&zip.FileHeader{Name: "m/data.pkl"})), pickle))
	must(0, archive.Close())
	m := open(t, fixture.Write(t, file.Bytes(), t.TempDir(), "m.pt"))
	for _, options := range []Options{
		{Out: t.TempDir() + "/o.safetensors"},
		{Out: t.TempDir() + "/o.zt", ZT: &zt.Options{}},
	} {
		notes := must(Run(t.Context(), m, options)).Notes
		if !strings.Contains(fmt.Sprint(notes), `"a.0": metadata left out`) {
			t.Errorf("%s: got %q", options.Out, notes)
		}
	}
}

func TestForceIsNotAdvisedWhereItWouldFail(t *testing.T) {
	dir := t.TempDir()
	other, source := fixture.Write(t, nil, dir, "a"), fixture.Write(t, nil, dir, "b")
	err := checkPaths([]output{{path: other}, {path: source}}, []string{source}, false)
	if !strings.Contains(fmt.Sprint(err), "another name") {
		t.Errorf("got %v", err)
	}
}
