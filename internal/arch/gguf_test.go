package arch

import (
	"slices"
	"testing"

	"tensorfs/internal/model/config"
)

func TestGGUFNamesAreLookedUp(t *testing.T) {
	for _, c := range []struct{ modelType, inGGUF, inCheckpoint string }{
		{"mistral", "blk.10.attn_q.weight", "model.layers.10.self_attn.q_proj.weight"},
		{"mixtral", "blk.0.ffn_up.7.weight", "model.layers.0.block_sparse_moe.experts.7.w3.weight"},
		{"gemma2", "blk.1.post_attention_norm.weight", "model.layers.1.post_attention_layernorm.weight"},
		{"gemma4_text", "blk.1.post_ffw_norm_2.weight", "model.layers.1.post_feedforward_layernorm_2.weight"},
		{"gemma4_text", "blk.1.ffn_gate_inp.scale", "model.layers.1.router.scale"},
		{"qwen3_5_text", "blk.2.ssm_a", "model.layers.2.linear_attn.A_log"},
		{"gpt2", "output_norm.bias", "transformer.ln_f.bias"},
		{"qwen3_5_text", "blk.2.ssm_a.weight", ""},
		{"qwen3", "blk.0.attn_q_norm.bias", ""},
		{"qwen3", "blk.01.ffn_up.weight", ""},
		{"llama", "blk.0.attn_q.scale", ""},
		{"llama", "output", ""},
	} {
		got, isKnown := GGUFByModelType(c.modelType).FromGGUF(c.inGGUF)
		if isKnown != (c.inCheckpoint != "") || isKnown && got.InCheckpoint != c.inCheckpoint {
			t.Errorf("%+v: got %+v, %v", c, got, isKnown)
		}
	}
}

func TestEveryFamilyIsFoundAndHasDefaults(t *testing.T) {
	for _, modelType := range GGUFModelTypes() {
		family := GGUFByModelType(modelType)
		if GGUFByName(family.Name, family.HasExperts()) != family {
			t.Errorf("%s is not found by its name", modelType)
		}
		if _, err := config.Parse([]byte(ConfigDefaults[modelType])); err != nil {
			t.Errorf("the defaults of %s: %v", modelType, err)
		}
	}
}

func TestReorders(t *testing.T) {
	linear := GGUFKeys{Architecture: "a", Metadata: map[string]any{
		"a.ssm.group_count": 2, "a.ssm.time_step_rank": 6, "a.ssm.state_size": 2,
	}}
	for _, c := range []struct {
		order Reorder
		want  []int64
	}{
		{Pairing(6), []int64{0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11}},
		{Deinterleaving(6), []int64{0, 2, 4, 1, 3, 5}},
		{linear.Tiling(6), []int64{0, 3, 1, 4, 2, 5}},
		{linear.Tiling(13), []int64{0, 1, 2, 7, 8, 3, 4, 9, 10, 5, 6, 11, 12}},
	} {
		var got []int64
		for position := range int64(len(c.want)) {
			got = append(got, c.order.From(position))
			if back := c.order.Inverse().From(c.order.From(position)); back != position {
				t.Errorf("%+v: %d comes back as %d", c.order, position, back)
			}
		}
		if !slices.Equal(got, c.want) || !c.order.Fits(int64(len(got))) || c.order.Fits(int64(len(got))+1) {
			t.Errorf("%+v: got %v, want %v", c.order, got, c.want)
		}
	}
}
