// Package transform makes models from models. The tree, the views, the commands and
// the writers see only the result. The small transforms are here, and each larger one
// has a package beneath this one.
package transform

import (
	"context"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// A Func is a transform. It returns its input, or a model made from it with [model.Model.Derive]. It leaves
// the input unchanged and open. If it fails, it closes what it has opened itself.
type Func func(context.Context, *model.Model) (*model.Model, error)

// Apply runs the transforms in turn. It returns the last model that was made, also with
// an error: that one has the notes so far, and closing it closes them all. A panic becomes an error.
func Apply(ctx context.Context, m *model.Model, transforms ...Func) (*model.Model, error) {
	for _, f := range transforms {
		if err := ctx.Err(); err != nil {
			return m, err
		}
		var next *model.Model
		err := fault.Catch("a transform", func() (err error) {
			next, err = f(ctx, m)
			return err
		})
		if err != nil {
			return m, err
		}
		m = next
	}
	return m, nil
}
