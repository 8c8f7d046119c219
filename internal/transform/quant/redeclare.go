package quant

import (
	"context"
	"errors"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// Redeclare makes the side files of configured, which is stored with another folder's configs, declare the
// quantisation that the tensors have: their own, else the other folder's, and none if they are dense.
func Redeclare(ctx context.Context, stored, configured *model.Model) (*model.Model, error) {
	given, err := declared(ctx, configured)
	if err != nil {
		return nil, err
	}
	var change model.Change
	own, err := declared(ctx, stored)
	switch {
	case errors.Is(err, tensor.ErrMalformed): // which is a reason to give another
		change.Notes.Addf("--config stands in for %v", err)
	case err != nil:
		return nil, err
	}
	switch {
	case err == nil && !own.isSelfDescribed && own.holdsCodes():
		change.Put = given.undeclared()
		for _, name := range declaringFiles {
			if file, found := stored.SideFile(name); found {
				change.Put = append(change.Put, file)
			}
		}
		if given.config != nil && carry(own.config, given.config) {
			change.Put = append(change.Put, given.config.File(config.Name))
		}
	case !given.holdsCodes():
		change.Put = given.undeclared()
	}
	return configured.Derive(change), nil
}

// holdsCodes reports whether the declaration is about these tensors. For a scheme that is not understood, their types tell.
func (c *checkpoint) holdsCodes() bool {
	if c.method == "" {
		return false
	}
	weights, err := c.weights()
	return len(weights) > 0 || err != nil && (c.hasName(isCompanion) || c.hasNarrowMatrix())
}

// carry copies the declarations of one config, and of its parts, into another that has none.
func carry(from, to *config.Object) (changed bool) {
	for _, key := range from.Parts() {
		if part := to.Object(key); part != nil && carry(from.Object(key), part) {
			to.Set(key, part)
			changed = true
		} else if part == nil && key == "text_config" {
			changed = carry(from.Object(key), to) || changed
		}
	}
	for _, key := range declaringKeys {
		if settings := from.Object(key); settings != nil {
			to.Set(key, settings)
			changed = true
		}
	}
	return changed
}
