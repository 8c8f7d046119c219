// Package show finds one tensor by name and writes its bytes or its values.
// Its errors carry exit statuses.
package show

import (
	"fmt"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/tree"
)

func usagef(format string, args ...any) error {
	return exit.Usage.Wrap(fmt.Errorf(format, args...))
}

// Find returns the tensor with that name, or else NAME/PART or a path in the
// tree. A part comes as a dense tensor.
func Find(model *tensor.Model, name string) (*tensor.Tensor, error) {
	for i := range model.Tensors {
		if model.Tensors[i].Name == name {
			return &model.Tensors[i], nil
		}
	}
	for i := range model.Tensors {
		t := &model.Tensors[i]
		if rest, ok := strings.CutPrefix(name, t.Name); ok && t.Layout != tensor.Dense {
			for j := range t.Parts {
				if rest == "/"+t.Parts[j].Name {
					return asDense(name, t.Parts[j]), nil
				}
			}
		}
	}
	if t := atPath(model, name); t != nil {
		return t, nil
	}
	hint := "`tensorfs ls` lists the names"
	if near := nearest(model.Tensors, name); len(near) > 0 {
		hint = "did you mean " + quoted(near, " or ") + "?"
	}
	return nil, usagef("no tensor is named %q; %s", name, hint)
}

func asDense(name string, part tensor.Part) *tensor.Tensor {
	part.Name = ""
	return &tensor.Tensor{Name: name, DType: part.DType, Shape: part.Shape, Layout: tensor.Dense, Parts: []tensor.Part{part}}
}

// atPath returns what a .bin, with or without its ending, or a folder of parts holds.
func atPath(model *tensor.Model, path string) *tensor.Tensor {
	paths := tree.New(model, false)
	for _, file := range []string{path, path + ".bin"} {
		node, ok := lookup(paths, file)
		if !ok {
			continue
		}
		if part := paths.Part(node); part != nil {
			if part.Name != "" {
				return asDense(path, *part)
			}
			return owner(model, part)
		}
		if paths.Kind(node) == tree.Folder {
			for _, child := range paths.List(node, 0) {
				if part := paths.Part(child); part != nil && part.Name != "" {
					return owner(model, part)
				}
			}
		}
	}
	return nil
}

func lookup(paths *tree.Tree, path string) (node tree.Node, ok bool) {
	node = tree.Root
	for name := range strings.SplitSeq(path, "/") {
		if paths.Kind(node) != tree.Folder {
			return 0, false
		}
		if node, ok = paths.Lookup(node, name); !ok {
			return 0, false
		}
	}
	return node, true
}

func owner(model *tensor.Model, part *tensor.Part) *tensor.Tensor {
	for i := range model.Tensors {
		t := &model.Tensors[i]
		for j := range t.Parts {
			if &t.Parts[j] == part {
				return t
			}
		}
	}
	return nil
}

func quoted(names []string, between string) string {
	words := slices.Clone(names)
	for i, name := range names {
		words[i] = fmt.Sprintf("%.200q", name)
	}
	return strings.Join(words, between)
}
