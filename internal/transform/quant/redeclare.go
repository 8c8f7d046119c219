package quant

import (
	"context"
	"errors"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

// Redeclare finishes --config. stored is the model with its own configs, and configured is the same model with those
// of another folder. The result's side files declare the quantisation that the tensors really have: the one that
// stored declares, else the other folder's, and none if the tensors are dense.
func Redeclare(ctx context.Context, stored, configured *model.Model) (*model.Model, error) {
	given, err := declared(ctx, configured)
	if err != nil {
		return nil, err
	}
	var change model.Change
	own, err := declared(ctx, stored)
	switch {
	case errors.Is(err, tensor.ErrMalformed): // a damaged config is a reason to give --config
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
		if given.config != nil && copyDeclarations(own.config, given.config) {
			change.Put = append(change.Put, given.config.File(config.Name))
		}
	case !given.holdsCodes():
		change.Put = given.undeclared()
	}
	return configured.Derive(change), nil
}

// holdsCodes reports whether the declaration applies to these tensors, and not to another file in the folder.
// For a scheme that is not understood, it goes by their types and names.
func (c *checkpoint) holdsCodes() bool {
	if c.method == "" {
		return false
	}
	weights, err := c.weights()
	return len(weights) > 0 || err != nil && (c.hasName(isCompanion) || c.hasNarrowMatrix())
}

// copyDeclarations copies the declarations of one config, and of its sub-configs, into another that has none.
func copyDeclarations(from, to *config.Object) (changed bool) {
	for _, key := range from.SubConfigs() {
		switch part := to.Object(key); {
		case part != nil:
			if copyDeclarations(from.Object(key), part) {
				to.Set(key, part)
				changed = true
			}
		case key == "text_config": // the other config is that of the text model alone
			changed = copyDeclarations(from.Object(key), to) || changed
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
