package diff

import (
	"context"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
)

const headName = "lm_head.weight"

// match pairs the tensors of two models.
// It records the names that are left over, and notes the flag that would pair them.
func (r *Report) match(ctx context.Context, a, b *model.Model) (pairs []names.Pair) {
	pairs, r.Removed, r.Added = names.Match(a.Header().Tensors, b.Header().Tensors)
	mostlyUnmatched := len(pairs) < min(len(r.Removed), len(r.Added))
	ggufA, ggufB := slices.ContainsFunc(r.Removed, isGGUFName), slices.ContainsFunc(r.Added, isGGUFName)
	if mostlyUnmatched && (ggufA && !ggufB && a.IsGGUF() || ggufB && !ggufA && b.IsGGUF()) {
		r.Notes.Addf("a GGUF has its own names for the tensors; add --hf-names")
	} else if rename := names.SuggestRename(r.Removed, r.Added, len(pairs)); rename != "" {
		r.Notes.Addf("names differ by a prefix; add --rename %s", names.ShellWord(rename))
	}
	if mostlyUnmatched {
		return pairs
	}

	// Without --hf-names, a head that one side does not store is a difference, as it is in the files.
	substitute := a.HasHFNames() || b.HasHFNames()
	if i := slices.Index(r.Removed, headName); i >= 0 {
		if embedding := r.tiedHead(ctx, b, "B", substitute); embedding != nil {
			head, _ := a.Find(headName)
			pairs = append(pairs, names.Pair{A: head, B: embedding})
			r.Removed = slices.Delete(r.Removed, i, i+1)
		}
	} else if i := slices.Index(r.Added, headName); i >= 0 {
		if embedding := r.tiedHead(ctx, a, "A", substitute); embedding != nil {
			head, _ := b.Find(headName)
			pairs = append(pairs, names.Pair{A: embedding, B: head})
			r.Added = slices.Delete(r.Added, i, i+1)
		}
	}
	return pairs
}

func isGGUFName(name string) bool {
	return strings.HasPrefix(name, "blk.") || name == "token_embd.weight"
}

// tiedHead notes that m uses its embedding as its head, if it does.
// With substitute, it returns the embedding under the head's name.
func (r *Report) tiedHead(ctx context.Context, m *model.Model, side string, substitute bool) *tensor.Tensor {
	tensors := m.Header().Tensors
	i := slices.IndexFunc(tensors, func(t tensor.Tensor) bool {
		return strings.HasSuffix(t.Name, "embed_tokens.weight") || strings.HasSuffix(t.Name, "wte.weight")
	})
	if _, hasHead := m.Find(headName); i < 0 || hasHead {
		return nil
	}
	// A GGUF without a head is always tied.
	// A config leaves out the key where that is its model's default, as Gemma's does.
	if !m.IsGGUF() {
		settings, _ := config.Read(ctx, m, config.Name) // without one, the head is simply missing
		tied := settings.Text("tie_word_embeddings")
		if settings == nil || tied == "false" || tied != "true" && !substitute {
			return nil
		}
	}
	if !substitute {
		r.Notes.Addf("%s stores no %s, since it uses %.200q for that too", side, headName, tensors[i].Name)
		return nil
	}
	r.Notes.Addf("%s stores no %s, so its tied %.200q is compared in that place", side, headName, tensors[i].Name)
	embedding := tensors[i]
	embedding.Name = headName
	return &embedding
}
