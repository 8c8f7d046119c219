// Package transform makes models from models. The tree, the views, the commands and
// the writers see only the result. The small steps are here, and each larger one
// has a package beneath this one.
package transform

import (
	"context"

	"tensorfs/internal/model"
)

// A Func returns its input, or a model made from it with [model.Model.Derive]. It leaves
// the input unchanged and open. If it fails, it closes what it has opened itself.
type Func func(context.Context, *model.Model) (*model.Model, error)

// Apply runs the steps in turn. It returns the last model that was made, also with
// an error: that one has the notes so far, and closing it closes them all.
func Apply(ctx context.Context, m *model.Model, steps ...Func) (*model.Model, error) {
	for _, step := range steps {
		if err := ctx.Err(); err != nil {
			return m, err
		}
		next, err := step(ctx, m)
		if err != nil {
			return m, err
		}
		m = next
	}
	return m, nil
}
