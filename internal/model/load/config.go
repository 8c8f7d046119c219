package load

import (
	"context"
	"fmt"

	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
)

// Configs returns the change that gives m the config and tokenizer files at a location, which need hold no model.
func Configs(ctx context.Context, m *model.Model, location string, options Options) (model.Change, error) {
	l := &loader{options: options, origin: model.Origin{Source: location, Cache: m.Cache()}, shown: location}
	name, err := l.locate(ctx)
	if err != nil {
		return model.Change{}, fmt.Errorf("%s: %w", l.shown, err)
	}
	stop := context.AfterFunc(ctx, l.Folder.Abandon)
	change, err := companion.Borrow(m, l.Folder, name)
	stop()
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err != nil {
		_ = l.Folder.Close()
		return model.Change{}, fmt.Errorf("%s: %w", l.shown, err)
	}
	change.Close = l.Folder.Close
	return change, nil
}
