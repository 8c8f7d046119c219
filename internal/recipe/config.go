package recipe

import (
	"context"
	"fmt"

	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/quant"
)

// configFrom is the transform of --config.
func configFrom(location string, options load.Options) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		change, err := load.Configs(ctx, m, location, options)
		if err != nil {
			return nil, fmt.Errorf("--config %w", err)
		}
		configured, err := quant.Redeclare(ctx, m, m.Derive(change))
		if err != nil {
			_ = change.Close()
			return nil, fmt.Errorf("--config: %w", err)
		}
		facts := *configured.Facts()
		facts.HasGivenConfig = true
		return configured.Derive(model.Change{Facts: &facts}), nil
	}
}
