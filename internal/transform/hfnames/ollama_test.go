package hfnames_test

import (
	"strings"
	"testing"

	"tensorfs/internal/model/config"
	"tensorfs/internal/test/modeltest"
)

func TestOllamasGemmaGivesItsTextModel(t *testing.T) {
	m := tiny("gemma3").
		add("v.post_layernorm.weight", counting(8)).
		add("mm.mm_soft_emb_norm.weight", counting(8)).
		set(".vision.block_count", 1, ".mm.tokens_per_image", 4, ".context_length", 131072).
		set(".rope.freq_base", nil, ".attention.layer_norm_rms_epsilon", nil).
		mustOpen(t)
	modeltest.WantNote(t, m, "leaves out the 2 tensors of the vision tower")
	wantConfig(t, m, `{"rms_norm_eps": 1e-06, "rope_theta": 1000000.0,
		"rope_scaling": {"rope_type": "linear", "factor": 8.0}}`)
	if got, want := len(m.Header().Tensors), len(tiny("gemma3").tensors); got != want {
		t.Errorf("got %d tensors, want %d", got, want)
	}
}

func TestOllamasKeys(t *testing.T) {
	gemma := tiny("gemma3").
		set(".rope.freq_base", nil, ".rope.global.freq_base", 9000.0, ".rope.local.freq_base", 7000.0).
		set(".attention.sliding_window", 4, ".attention.sliding_window_pattern", []bool{false})
	wantConfig(t, gemma.mustOpen(t), `{"rope_theta": 9000.0, "rope_local_base_freq": 7000.0, "rope_scaling": null,
		"layer_types": ["full_attention"]}`)

	narrowHeads := tiny("llama").
		set(".attention.head_dim", 4, ".attention.key_length", 4, ".rope.dimension_count", 8).
		set(".attention.head_count_kv", 4).
		add("blk.0.attn_q.weight", counting(16, 32)).
		add("blk.0.attn_output.weight", counting(32, 16))
	wantConfig(t, narrowHeads.mustOpen(t), `{"head_dim": 4}`)

	side, _ := tiny("llama").set(".attention.head_dim", 16).mustOpen(t).SideFile(config.Name)
	if side.Err == nil || !strings.Contains(side.Err.Error(), "is 16") {
		t.Errorf("a head_dim that the tensors contradict: %v", side.Err)
	}
}
