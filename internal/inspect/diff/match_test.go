package diff_test

import (
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

func TestNamesThatAreLeftOver(t *testing.T) {
	const headName = "lm_head.weight"
	embedding, head, other := named("model.embed_tokens.weight", 1), named(headName, 1), named(headName, 2)
	gguf := func(hasHFNames bool, tensors ...tensor.Tensor) *model.Model {
		facts := &model.Facts{GGUF: &model.GGUF{}}
		if hasHFNames {
			facts.GGUF.Restoration = &model.Restoration{}
		}
		return modelOf(t).Derive(model.Change{Header: &tensor.Model{Format: "gguf", Tensors: tensors}, Facts: facts})
	}
	headless := func(config string) *model.Model {
		return modelOf(t, embedding).Derive(model.Change{Put: []model.SideFile{{Path: "config.json",
			File: source.Made("config.json", []byte(config))}}})
	}
	for name, c := range map[string]struct {
		a, b       *model.Model
		want, note string
	}{
		"GGUF names": {modelOf(t, embedding), gguf(false, named("token_embd.weight", 1)),
			"1 added, 1 removed", "add --hf-names"},
		"two GGUFs": {gguf(false, named("blk.0.a", 1)), gguf(false, named("blk.1.b", 1)),
			"1 added, 1 removed", ""},
		"GGUF ties": {modelOf(t, embedding, head), gguf(true, embedding), "Equal: 2",
			"B stores no lm_head.weight"},
		"GGUF lost a head": {modelOf(t, embedding, other), gguf(true, embedding), "1 changed, 1 same",
			"compared in that place"},
		"config ties":     {headless(`{}`), gguf(true, embedding, head), "Equal: 2", "A stores no lm_head.weight"},
		"config does not": {headless(`{"tie_word_embeddings": false}`), gguf(true, embedding, head), "1 added", ""},
		"without the flag": {headless(`{"tie_word_embeddings": true}`), modelOf(t, embedding, head),
			"1 added", "for that too"},
	} {
		r := diff.Run(t.Context(), c.a, c.b, diff.Options{})
		notes := strings.Join(r.Notes, "\n")
		if !strings.Contains(shown(r).Summary(), c.want) ||
			!strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: got %q and the notes %q", name, shown(r).Summary(), notes)
		}
	}
}
