package transform_test

import (
	"context"
	"errors"
	"testing"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

func TestAPanicInATransformIsAnError(t *testing.T) {
	first := new(model.Model)
	succeeds := func(context.Context, *model.Model) (*model.Model, error) { return first, nil }
	panics := func(context.Context, *model.Model) (*model.Model, error) { panic("a bug") }
	last, err := transform.Apply(t.Context(), nil, succeeds, panics)
	if last != first || !errors.Is(err, fault.ErrBug) {
		t.Errorf("got %p and %v, want the first model, %p, and a bug", last, err, first)
	}
}
