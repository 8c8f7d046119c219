package recipe

import (
	"context"

	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/transform"
)

func configFrom(location string, options load.Options) transform.Step {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		return nil, fault.Unsupported("--config is not built yet")
	}
}
