package arch

import (
	"slices"
	"strings"
	"testing"
)

func TestGGUFNamesGoBothWays(t *testing.T) {
	for _, c := range []struct{ modelType, inCheckpoint, inGGUF string }{
		{"mistral", "model.layers.10.self_attn.q_proj.weight", "blk.10.attn_q.weight"},
		{"mixtral", "model.layers.0.block_sparse_moe.experts.7.w3.weight", "blk.0.ffn_up_exps.weight"},
		{"gemma2", "model.layers.1.post_attention_layernorm.weight", "blk.1.post_attention_norm.weight"},
		{"gpt2", "transformer.ln_f.bias", "output_norm.bias"},
		{"qwen3", "model.layers.0.self_attn.q_norm.bias", ""},
		{"qwen3", "model.layers.01.mlp.up_proj.weight", ""},
		{"qwen3_moe", "model.layers.0.mlp.experts.#.up_proj.weight", ""},
		{"llama", "weight", ""},
	} {
		got, isKnown := GGUFByModelType(c.modelType).ToGGUF(c.inCheckpoint)
		if isKnown != (c.inGGUF != "") || isKnown && got.InGGUF != c.inGGUF {
			t.Errorf("%+v: got %+v, %v", c, got, isKnown)
		}
	}
	for _, family := range ggufFamilies {
		if GGUFByName(family.Name, family.HasExperts()) != family {
			t.Errorf("%s is not found by its name", family.ModelType)
		}
		for prefix, modules := range map[string]GGUFModules{"": family.Top, "blk.3.": family.Layer} {
			for stem := range modules {
				name := WithExpert(prefix+stem+".weight", 5)
				restored, isKnown := family.FromGGUF(name)
				back, _ := family.ToGGUF(WithExpert(restored.InCheckpoint, 5))
				if want := strings.Replace(name, ".5.", "_exps.", 1); !isKnown || back.InGGUF != want {
					t.Errorf("%s: %s comes back as %s", family.ModelType, name, back.InGGUF)
				}
			}
		}
	}
}

func TestPairedRows(t *testing.T) {
	var paired []int64
	for row := range int64(12) {
		paired = append(paired, PairedRow(row, 6))
		if back := UnpairedRow(PairedRow(row, 6), 6); back != row {
			t.Errorf("row %d comes back as %d", row, back)
		}
	}
	if want := []int64{0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11}; !slices.Equal(paired, want) {
		t.Errorf("got %v, want %v", paired, want)
	}
}
