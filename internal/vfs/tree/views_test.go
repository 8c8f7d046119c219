package tree_test

import (
	"testing"

	"pgregory.net/rapid"

	"tensorfs/formats/tensor"
	"tensorfs/internal/vfs/tree"
)

func TestViewsListEachTensorOnceUnderItsPath(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tensors []tensor.Tensor
		for _, name := range rapid.SliceOfN(rapid.StringMatching(`(a|v|/|\.|\.npy|\.bin|\.json){0,4}`),
			0, 8).Draw(t, "names") {
			tensors = append(tensors,
				rapid.SampledFrom([]tensor.Tensor{dense(name), sparse(name, "v")}).Draw(t, "tensor"))
		}
		files, found := tree.New(newModel(tensors...), rapid.Bool().Draw(t, "nest")), map[string]tree.Node{}
		walk(t, files, resolve(t, files, ".tensorfs/float32"), found)
		walk(t, files, resolve(t, files, ".tensorfs/npy"), found)
		for _, e := range entries(t, files) {
			for _, path := range []string{"float32/" + e.Path + ".bin", "float32/" + e.Path + ".json",
				"npy/" + e.Path + ".npy"} {
				if node, listed := found[".tensorfs/"+path]; !listed || files.Kind(node) == tree.Folder {
					t.Fatalf("%q is no listed file", path)
				}
				delete(found, ".tensorfs/"+path)
			}
		}
		for path, node := range found {
			if files.Kind(node) != tree.Folder {
				t.Fatalf("%q is no tensor's", path)
			}
		}
	})
}
