// Package show finds one tensor by name and writes its bytes or its values.
// Its errors carry exit statuses.
package show

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/names"
	"tensorfs/internal/vfs/tree"
)

// Find returns the tensor that [names.Find] does. A part comes as a dense tensor.
func Find(model *tensor.Model, name string) (*tensor.Tensor, error) {
	t, part, err := names.Find(model.Tensors, name, func(path string) (int, *tensor.Part, bool) {
		return tree.New(model, false).AtFileOrStem(path) // only a name that is not found pays for the tree
	})
	if part != nil {
		return new(values.Dense(name, part)), nil
	}
	return t, exit.Usage.Wrap(err)
}

// Only returns the tensor of a model that has just one.
func Only(model *tensor.Model) (*tensor.Tensor, error) {
	if len(model.Tensors) != 1 {
		return nil, exit.Usage.Errorf("missing NAME, which picks one of its %d tensors; `tensorfs ls` lists them",
			len(model.Tensors))
	}
	return &model.Tensors[0], nil
}
