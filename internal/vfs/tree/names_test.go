package tree_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/tree"
)

func cut(kept, whole string) string {
	return fmt.Sprintf("%s~%x", kept, sha256.Sum256([]byte(whole)))[:len(kept)+17]
}

func TestPaths(t *testing.T) {
	longest, wide := strings.Repeat("x", 240), "x"+strings.Repeat("é", 120)
	deep := strings.Repeat("ab/", 1300)
	flat := strings.ReplaceAll(deep, "/", "%2F")
	type paths = []string // in the order of the sorted names
	for name, c := range map[string]struct {
		tensors []tensor.Tensor
		nest    bool
		want    paths
	}{
		"ordinary":        {allDense("a.b c%:é", "d/e"), false, paths{"a.b c%:é", "d/e"}},
		"empty segments":  {allDense("", "/a//b/"), false, paths{"_", "a/b"}},
		"escapes":         {allDense("../.", "a\n\x7f\u0085\xff"), false, paths{"%2E%2E/%2E", "a%0A%7F%C2%85%FF"}},
		"long segments":   {allDense(longest, wide), false, paths{longest, cut(wide[:199], wide)}},
		"long path":       {allDense(deep), false, paths{cut(flat[:200], flat)}},
		"unchanged wins":  {allDense("/a", "a"), false, paths{"a~2", "a"}},
		"real suffix":     {allDense("a", "a", "a~2"), false, paths{"a", "a~3", "a~2"}},
		"folder wins":     {allDense("a", "a.npy/b"), false, paths{"a~2", "a.npy/b"}},
		"reserved file":   {allDense("__index__", "a/__index__"), false, paths{"__index__~2", "a/__index__"}},
		"reserved folder": {allDense(".tensorfs", ".tensorfs/a"), false, paths{".tensorfs", ".tensorfs~2/a"}},
		"nest":            {allDense("layers.0.weight"), true, paths{"layers/0/weight"}},
		"nest ranks":      {allDense("/a/b", "a.b", "a/b"), true, paths{"a/b~3", "a/b~2", "a/b"}},
		"shared folder": {
			append(allDense("adj/other", "adj/values"), sparse("adj", "values")),
			false,
			paths{"adj", "adj/other", "adj/values~2"},
		},
	} {
		var got paths
		for _, e := range entries(t, tree.New(newModel(c.tensors...), c.nest)) {
			got = append(got, e.Path)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLongNamesStayWithinPathMax(t *testing.T) {
	longPart := strings.Repeat("p", 240)
	model := newModel(dense(strings.Repeat("a.", 2000)+"a"), sparse(strings.Repeat("b.", 1890)+"b", longPart))
	for _, nest := range []bool{false, true} {
		found := map[string]tree.Node{}
		walk(t, tree.New(model, nest), tree.Root, found)
		if len(found) != 8 {
			t.Errorf("nest=%v: %d entries, want 8", nest, len(found))
		}
	}
}

func TestManyEqualNamesKeepFileOrder(t *testing.T) {
	model := newModel(allDense(slices.Repeat([]string{"a"}, 100_000)...)...)
	files := tree.New(model, false)
	for i := 1; i < len(model.Tensors); i++ {
		if path := fmt.Sprintf("a~%d.bin", i+1); files.Part(resolve(t, files, path)) != &model.Tensors[i].Parts[0] {
			t.Fatalf("%s is not tensor %d", path, i)
		}
	}
}

func TestFixedEntries(t *testing.T) {
	files := tree.New(newModel(), false)
	found := map[string]tree.Node{}
	walk(t, files, tree.Root, found)
	walk(t, files, resolve(t, files, ".tensorfs"), found)
	want := map[string]tree.Kind{
		"__index__.json": tree.Index, "__metadata__.json": tree.Metadata, ".tensorfs/status.json": tree.Status,
		".tensorfs/float32": tree.Folder, ".tensorfs/npy": tree.Folder, ".tensorfs/safetensors": tree.Folder,
		".tensorfs/safetensors/model.safetensors": tree.Data,
	}
	if len(found) != len(want) {
		t.Errorf("listed %v", found)
	}
	for path, kind := range want {
		if node, listed := found[path]; !listed || files.Kind(node) != kind {
			t.Errorf("%s is not listed as kind %d", path, kind)
		}
	}
	if got := read(t, files, "__metadata__.json"); got != "{}\n" || len(entries(t, files)) != 0 {
		t.Errorf("an empty model has tensors, or the metadata %q", got)
	}
}
