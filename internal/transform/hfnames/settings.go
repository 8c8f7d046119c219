package hfnames

import (
	"fmt"
	"math"
	"strings"
)

// decoder has what all classes but GPT-2 share.
func (d *draft) decoder() {
	_, keyHeads := d.keys.heads()
	stem, heads := "blk.0.attn_k", keyHeads
	if _, isFused := d.layer["attn_qkv"]; isFused {
		stem, heads = "blk.0.attn_qkv", d.heads+2*keyHeads
	}
	if rows := d.side(stem, 0); rows%heads != 0 || rows/heads != d.headSize {
		d.failf("%s.weight does not have the shape for %d key heads", stem, keyHeads)
	}
	d.size("hidden_size", d.hidden)
	d.size("num_hidden_layers", d.depth)
	d.size("num_attention_heads", d.heads)
	d.size("num_key_value_heads", keyHeads)
	d.size("head_dim", d.headSize)
	if d.modelType != "qwen3_moe" {
		d.size("intermediate_size", d.innerSize())
	}
	d.Set("max_position_embeddings", d.whole("context_length", required))
	d.state("rms_norm_eps", float(d.number("attention.layer_norm_rms_epsilon", required)))
	d.ignore("attention.layer_norm_epsilon") // copied from a config that has both
}

func (d *draft) llama() {
	name, _ := d.Header().Metadata["general.name"].(string)
	// The two classes compute the same, but only Mistral has a window, and only Llama has biases.
	mistral := !d.hasBias("attention_bias") && !d.hasBias("mlp_bias") &&
		(d.has("attention.sliding_window") || d.hidden%d.heads != 0 || strings.Contains(strings.ToLower(name), "mistral"))
	d.decoder()
	d.assume("hidden_act", "silu")
	d.rope()
	if mistral {
		d.Set("architectures", []string{"MistralForCausalLM"})
		d.Set("model_type", "mistral")
		d.window()
	} else {
		d.alsoAssumed = append(d.alsoAssumed, "no sliding window")
	}
}

func (d *draft) mixtral() {
	d.decoder()
	d.assume("hidden_act", "silu")
	d.rope()
	d.window()
	d.size("num_local_experts", d.experts())
	d.expertsUsed()
}

func (d *draft) expertsUsed() {
	used := d.whole("expert_used_count", required)
	if used > d.experts() {
		d.failf("%sexpert_used_count cannot be %d with %d experts", d.prefix, used, d.experts())
	}
	d.state("num_experts_per_tok", used)
}

func (d *draft) qwen() {
	d.decoder()
	d.assume("hidden_act", "silu")
	d.rope()
	d.assume("use_sliding_window", false)
}

func (d *draft) qwen3MoE() {
	d.qwen()
	d.Set("intermediate_size", d.whole("feed_forward_length", d.innerSize())) // no layer has it
	d.ignore("expert_feed_forward_length")
	d.size("moe_intermediate_size", d.innerSize())
	d.size("num_experts", d.experts())
	d.expertsUsed()
	if d.has("expert_weights_norm") {
		d.state("norm_topk_prob", d.number("expert_weights_norm", 0) != 0)
	} else {
		d.assume("norm_topk_prob", true)
	}
}

// gemma takes the depth by which llama.cpp knows the 27B model, which alone does not scale attention by its head size.
func (d *draft) gemma(depthOf27B int64) {
	d.decoder()
	d.assume("hidden_activation", "gelu_pytorch_tanh")
	if d.depth == depthOf27B {
		d.assume("query_pre_attn_scalar", d.hidden/d.heads)
	} else {
		d.assume("query_pre_attn_scalar", d.headSize)
	}
}

func (d *draft) gemma2() {
	d.gemma(46)
	d.rope()
	d.softCap("attn_logit_softcapping", 50)
	d.softCap("final_logit_softcapping", 30)
	if d.has("attention.sliding_window") {
		d.state("sliding_window", d.whole("attention.sliding_window", required))
	} else {
		d.assume("sliding_window", 4096)
	}
	d.layerTypes(2)
}

func (d *draft) gemma3() {
	d.gemma(62)
	d.expect("attn_logit_softcapping", 0)
	d.softCap("final_logit_softcapping", 0)
	if window := d.whole("attention.sliding_window", 0); window > 0 {
		d.state("sliding_window", window)
		d.Set("sliding_window_pattern", d.layerTypes(6))
	} else {
		d.ignore("attention.sliding_window_pattern")
		d.Set("layer_types", layerTypes(d.depth, 1))
		d.Set("sliding_window_pattern", 1)
	}
	d.ropeByLayer()
}

func (d *draft) softCap(key string, fallback float64) {
	switch limit := d.number(key, fallback); {
	case limit == 0:
		d.state(key, nil)
	case d.has(key):
		d.state(key, float(limit))
	default:
		d.assume(key, float(limit))
	}
}

// layerTypes gives full attention to the last layer of each period, which it returns, and a window to the others.
func (d *draft) layerTypes(period int64) int64 {
	if key := "attention.sliding_window_pattern"; d.has(key) {
		period = d.whole(key, required)
	} else {
		d.alsoAssumed = append(d.alsoAssumed, fmt.Sprint("full attention in one layer of ", period))
	}
	d.Set("layer_types", layerTypes(d.depth, period))
	return period
}

func layerTypes(depth, period int64) (types []string) {
	for layer := range depth {
		if (layer+1)%period == 0 {
			types = append(types, "full_attention")
		} else {
			types = append(types, "sliding_attention")
		}
	}
	return types
}

func (d *draft) window() {
	switch window := d.whole("attention.sliding_window", 0); {
	case window > 0:
		d.state("sliding_window", window)
	case d.has("attention.sliding_window"):
		d.state("sliding_window", nil)
	default:
		d.assume("sliding_window", nil)
	}
}

func (d *draft) phi3() {
	d.decoder()
	d.assume("hidden_act", "silu")
	d.window()
	if d.headSize*d.heads != d.hidden {
		d.failf("phi3.rope.dimension_count cannot be trusted where the heads do not add up to the hidden size")
	}
	turned := d.whole("rope.dimension_count", d.headSize)
	if turned == 0 || turned > d.headSize {
		d.failf("phi3.rope.dimension_count cannot be %d with heads of %d", turned, d.headSize)
	}
	share := float64(turned) / float64(d.headSize)
	if int64(share*float64(d.headSize)) < turned { // transformers rounds that product down
		share = math.Nextafter(share, 1)
	}
	d.Set("original_max_position_embeddings", d.whole("rope.scaling.original_context_length", d.whole("context_length", required)))
	parameters := d.scaled(d.theta("rope_theta", "rope.freq_base"))
	if d.ropeType != "" {
		d.lose("transformers has no %.40q rope scaling for Phi-3", d.ropeType)
	}
	d.state("partial_rotary_factor", float(share))
	parameters.Set("partial_rotary_factor", float(share))
	d.Set("rope_parameters", parameters)
}

func (d *draft) gpt2() {
	d.size("n_embd", d.hidden)
	d.size("n_layer", d.depth)
	d.size("n_head", d.heads)
	d.size("n_inner", d.innerSize())
	d.size("n_positions", d.side("position_embd", 0))
	d.ignore("context_length")
	d.expect("attention.head_count_kv", float64(d.heads))
	d.state("layer_norm_epsilon", float(d.number("attention.layer_norm_epsilon", required)))
	d.assume("activation_function", "gelu_new")
	d.assume("scale_attn_weights", true)
	d.assume("scale_attn_by_inverse_layer_idx", false)
}
