package recipe

import (
	"context"

	"tensorfs/cache"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/vfs"
	"tensorfs/internal/vfs/catalog"
)

// Models describes the models under a folder, as --all opens them: each by the recipe, and all with one cache.
// The caller closes that cache, or hands the result to [vfs.NewAll].
func (r *Recipe) Models(folder string, options load.Options) vfs.Models {
	options.Shared = cache.New(options.CacheDir, options.CacheSize)
	return vfs.Models{Folder: folder, Cache: options.Shared, Open: r.Opener(options), Flags: r.Shown()}
}

// Opener returns a function that opens one of many sources by the recipe. It is safe for concurrent use.
func (r *Recipe) Opener(options load.Options) catalog.Opener {
	return func(ctx context.Context, source string) (*model.Model, error) {
		own := *r
		own.matched = nil
		return own.Open(ctx, source, options)
	}
}
