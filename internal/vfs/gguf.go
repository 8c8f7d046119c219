package vfs

import (
	"context"

	"tensorfs/internal/model"
	"tensorfs/internal/transform/togguf"
	"tensorfs/internal/vfs/tree"
	"tensorfs/internal/vfs/view"
)

// offerGGUF gives a tree the GGUF view of its model, which is made only when it is first used.
func offerGGUF(m *model.Model, paths *tree.Tree) {
	ctx := context.Background() // all readers share the result, so none of them may cancel it
	isOffered := func() bool { return togguf.IsOffered(ctx, m) }
	paths.OfferGGUF(isOffered, func() (*view.File, error) {
		converted, err := togguf.Convert(ctx, m)
		if err != nil {
			return nil, err
		}
		return view.NewGGUF(converted.Header(), converted.Facts())
	})
}
