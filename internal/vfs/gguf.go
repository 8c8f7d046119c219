package vfs

import (
	"context"
	"slices"

	"tensorfs/internal/model"
	"tensorfs/internal/transform/togguf"
	"tensorfs/internal/vfs/tree"
	"tensorfs/internal/vfs/view"
)

// offerGGUF gives a tree the GGUF view of its model, which is made only when it is first used.
// The notes of that conversion are reported then.
func (f *FS) offerGGUF(m *model.Model, paths *tree.Tree) {
	ctx := context.Background() // all readers share the result, so none of them may cancel it
	isOffered := func() bool { return togguf.IsOffered(ctx, m) }
	paths.OfferGGUF(isOffered, func() (*view.File, error) {
		converted, err := togguf.Convert(ctx, m)
		if err != nil {
			return nil, err
		}
		known := m.Notes()
		added := slices.DeleteFunc(converted.Notes(), func(note string) bool { return slices.Contains(known, note) })
		f.reportNotes("the GGUF view of "+m.Source(), added)
		return view.NewGGUF(converted.Header(), converted.Facts())
	})
}
