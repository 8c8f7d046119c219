package tree_test

import (
	"encoding/json"
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/vfs/tree"
)

// failer is what tests and properties have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

var source = fixture.File("model.zt", nil)

func newPart(name string) tensor.Part {
	return tensor.Part{Name: name, DType: tensor.Float32, Shape: tensor.Shape{2, 3}, Size: 24, File: source, Length: 24}
}

func dense(name string) tensor.Tensor {
	result := sparse(name, "")
	result.Layout = tensor.Dense
	return result
}

func sparse(name string, parts ...string) tensor.Tensor {
	result := tensor.Tensor{Name: name, DType: tensor.Float32, Shape: tensor.Shape{2, 3}, Layout: tensor.SparseCSR}
	for _, part := range parts {
		result.Parts = append(result.Parts, newPart(part))
	}
	return result
}

func allDense(names ...string) []tensor.Tensor {
	tensors := make([]tensor.Tensor, len(names))
	for i, name := range names {
		tensors[i] = dense(name)
	}
	return tensors
}

func newModel(tensors ...tensor.Tensor) *tensor.Model {
	slices.SortStableFunc(tensors, func(x, y tensor.Tensor) int { return strings.Compare(x.Name, y.Name) })
	return &tensor.Model{Format: "zt", Version: "1.2.0", Tensors: tensors}
}

func resolve(t failer, files *tree.Tree, path string) tree.Node {
	t.Helper()
	node := tree.Root
	for name := range strings.SplitSeq(path, "/") {
		var found bool
		node, found = files.Lookup(node, name)
		if !found {
			t.Fatalf("%q: no %q", path, name)
		}
	}
	return node
}

func read(t failer, files *tree.Tree, path string) string {
	t.Helper()
	node := resolve(t, files, path)
	text, err := io.ReadAll(files.Text(node))
	if err != nil || int64(len(text)) != files.Size(node) {
		t.Fatalf("%q: read %d of %d bytes: %v", path, len(text), files.Size(node), err)
	}
	return string(text)
}

type entry struct {
	Path  string
	Parts map[string]entry
}

func entries(t failer, files *tree.Tree) []entry {
	t.Helper()
	var index struct{ Tensors []entry }
	if err := json.Unmarshal([]byte(read(t, files, "__index__.json")), &index); err != nil {
		t.Fatalf("index: %v", err)
	}
	return index.Tensors
}

// walk adds every path below a folder to found, and checks that the ways to reach a node agree.
func walk(t failer, files *tree.Tree, folder tree.Node, found map[string]tree.Node) {
	t.Helper()
	position, subfolders := 0, 0
	for name, node := range files.List(folder, 0) {
		full := path.Join(files.Path(folder), name)
		if _, twice := found[full]; twice || len(name) > 255 {
			t.Fatalf("%q, node %d, is listed twice or too long", full, node)
		}
		found[full] = node
		if again, _ := files.Lookup(folder, name); again != node || files.Path(node) != full {
			t.Fatalf("%q is node %d at %q, and %d by lookup", full, node, files.Path(node), again)
		}
		var resumed tree.Node
		for _, resumed = range files.List(folder, position) {
			break
		}
		if resumed != node {
			t.Fatalf("%q: position %d resumes at node %d", full, position, resumed)
		}
		position++
		if files.Kind(node) == tree.Folder {
			subfolders++
			if files.Parent(node) != folder {
				t.Fatalf("%q has the wrong parent", full)
			}
			walk(t, files, node, found)
		}
	}
	if files.Subfolders(folder) != subfolders {
		t.Fatalf("%q lists %d folders and counts %d", files.Path(folder), subfolders, files.Subfolders(folder))
	}
}
