package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/internal/cli/exit"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/names"
	"tensorfs/internal/recipe"
	"tensorfs/internal/transform"
	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/catalog"
)

// open opens the model for a command that needs no mount, and prints its notes.
// It applies the recipe, if there is one, and then the further transforms.
func open(cmd *cobra.Command, source string, r *recipe.Recipe, more ...transform.Func) (*model.Model, error) {
	return openAfter(nil, cmd, source, r, more...)
}

// openAfter is [open], without the notes that have been printed already.
func openAfter(
	printed model.Notes, cmd *cobra.Command, source string, r *recipe.Recipe, more ...transform.Func,
) (*model.Model, error) {
	m, err := load.Open(cmd.Context(), source, loadOptions(cmd))
	if err != nil {
		return nil, exit.Source.Wrap(err)
	}
	transforms := more
	if r != nil {
		transforms = append(r.Transforms(loadOptions(cmd)), more...)
	}
	m, err = transform.Apply(cmd.Context(), m, transforms...)
	for _, note := range m.Notes() {
		if !slices.Contains(printed, note) {
			warn(cmd, note)
		}
	}
	if err != nil {
		_ = m.Close()
		return nil, explain(source, err)
	}
	return m, nil
}

// findModels returns the models under a folder, in natural order.
func findModels(ctx context.Context, models vfs.Models) ([]catalog.Node, error) {
	all, err := catalog.Open(ctx, models.Folder, models.Cache)
	if err != nil {
		return nil, exit.WrapOpening(err)
	}
	defer all.Close()
	found, err := all.Models(ctx)
	return found, exit.Source.Wrap(err)
}

// explain gives an error about a source's tensors its exit status, and a glob that matches nothing a hint.
func explain(source string, err error) error {
	globs, unmatched := errors.AsType[names.Unmatched](err)
	switch {
	case !unmatched:
		return exit.WrapOpening(err)
	case strings.Contains(globs[0], "*"):
		return fmt.Errorf("%s: %w", source, err)
	}
	return fmt.Errorf("%s: %w; for a part of a name, write %s", source, err, names.ShellWord("*"+globs[0]+"*"))
}
