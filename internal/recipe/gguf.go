package recipe

import (
	"context"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/hfnames"
	"tensorfs/internal/transform/togguf"
)

// becomesGGUF reports whether the recipe ends with a GGUF model.
func (r *Recipe) becomesGGUF() bool { return r.IsForGGUF || r.Quantize.IsGGUF() }

// toGGUF is the transform of a conversion to GGUF without --quantize.
func toGGUF(ctx context.Context, m *model.Model) (*model.Model, error) {
	if m.IsGGUF() {
		return transform.Apply(ctx, m, togguf.Convert, togguf.NoteLabel)
	}
	return togguf.Convert(ctx, m)
}

// underAdapterNames runs a merge. A GGUF with llama.cpp's names has its original's names and rows for as long as
// that takes, unless the adapters use llama.cpp's too, or --rename has changed some.
func (r *Recipe) underAdapterNames(
	ctx context.Context, m *model.Model, adapters []*model.Model, merge transform.Func,
) (*model.Model, error) {
	if m.IsGGUF() && r.Renames == nil && hasGGUFNames(m) && !slices.ContainsFunc(adapters, hasGGUFNames) {
		return transform.Apply(ctx, m, hfnames.ForMerging, merge, togguf.UndoHFNames)
	}
	return merge(ctx, m)
}

// hasGGUFNames reports whether a model or an adapter uses llama.cpp's names. An image model's GGUF does not.
func hasGGUFNames(m *model.Model) bool {
	return slices.ContainsFunc(m.Header().Tensors, func(t tensor.Tensor) bool {
		name := strings.TrimPrefix(t.Name, "base_model.model.")
		first, _, _ := strings.Cut(name, ".")
		return first == "blk" || first == "token_embd" || first == "output"
	})
}
