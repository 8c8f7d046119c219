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

// underAdapterNames runs a merge. A GGUF has its original's names and rows for as long as that takes, unless the
// adapters use its own names or --rename has changed those.
func (r *Recipe) underAdapterNames(
	ctx context.Context, m *model.Model, adapters []*model.Model, merge transform.Func,
) (*model.Model, error) {
	if !m.IsGGUF() || m.HasHFNames() || r.Renames != nil || slices.ContainsFunc(adapters, hasGGUFNames) {
		return merge(ctx, m)
	}
	return transform.Apply(ctx, m, hfnames.ForMerging, merge, togguf.UndoHFNames)
}

func hasGGUFNames(adapter *model.Model) bool {
	return slices.ContainsFunc(adapter.Header().Tensors, func(t tensor.Tensor) bool {
		name := strings.TrimPrefix(t.Name, "base_model.model.")
		first, _, _ := strings.Cut(name, ".")
		return first == "blk" || first == "token_embd" || first == "output"
	})
}
