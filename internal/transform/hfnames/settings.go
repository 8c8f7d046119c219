package hfnames

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// settingsByModelType has, for each [arch.GGUFFamily], the function that describes it in config.json's terms.
var settingsByModelType = map[string]func(*draft){
	"llama":       (*draft).llama,
	"mixtral":     (*draft).mixtral,
	"qwen2":       (*draft).qwen,
	"qwen3":       (*draft).qwen,
	"qwen3_moe":   (*draft).qwen3MoE,
	"gemma2":      (*draft).gemma2,
	"gemma3_text": (*draft).gemma3,
	"phi3":        (*draft).phi3,
	"gpt2":        (*draft).gpt2,
}

// decoder sets what all classes but GPT-2 share.
func (d *draft) decoder() {
	_, keyHeads := d.headCounts()
	stem, heads := "blk.0.attn_k", keyHeads
	if _, isFused := d.family.Layer["attn_qkv"]; isFused {
		stem, heads = "blk.0.attn_qkv", d.heads+2*keyHeads
	}
	if rows := d.dimension(stem, 0); rows%heads != 0 || rows/heads != d.headSize {
		d.failf("%s.weight does not have the shape for %d key heads", stem, keyHeads)
	}
	d.setSize("hidden_size", d.hidden)
	d.setSize("num_hidden_layers", d.depth)
	d.setSize("num_attention_heads", d.heads)
	d.setSize("num_key_value_heads", keyHeads)
	d.setSize("head_dim", d.headSize)
	if d.family.ModelType != "qwen3_moe" {
		d.setSize("intermediate_size", d.innerSize())
	}
	d.Set("max_position_embeddings", d.integer("context_length", required))
	d.setStated("rms_norm_eps", float(d.number("attention.layer_norm_rms_epsilon", required)))
	d.ignore("attention.layer_norm_epsilon") // copied from a config that has both
}

func (d *draft) llama() {
	name, _ := d.Header().Metadata["general.name"].(string)
	// The two classes compute the same, but only Mistral has a window, and only Llama has biases.
	hasBiases := d.hasBias("attention_bias") || d.hasBias("mlp_bias")
	needsMistral := d.has("attention.sliding_window") || d.hidden%d.heads != 0
	isMistral := !hasBiases && (needsMistral || strings.Contains(strings.ToLower(name), "mistral"))
	d.decoder()
	d.setAssumed("hidden_act", "silu")
	d.rope()
	if isMistral {
		d.Set("architectures", []string{"MistralForCausalLM"})
		d.Set("model_type", "mistral")
		d.window()
	} else {
		d.alsoAssumed = append(d.alsoAssumed, "no sliding window")
	}
}

func (d *draft) mixtral() {
	d.decoder()
	d.setAssumed("hidden_act", "silu")
	d.rope()
	d.window()
	d.setSize("num_local_experts", d.experts())
	d.expertsUsed()
}

func (d *draft) expertsUsed() {
	used := d.integer("expert_used_count", required)
	if used > d.experts() {
		d.failf("%sexpert_used_count cannot be %d with %d experts", d.prefix, used, d.experts())
	}
	d.setStated("num_experts_per_tok", used)
}

func (d *draft) qwen() {
	d.decoder()
	d.setAssumed("hidden_act", "silu")
	d.rope()
	d.setAssumed("use_sliding_window", false)
}

func (d *draft) qwen3MoE() {
	d.qwen()
	d.Set("intermediate_size", d.integer("feed_forward_length", d.innerSize())) // no layer uses it
	d.ignore("expert_feed_forward_length")
	d.setSize("moe_intermediate_size", d.innerSize())
	d.setSize("num_experts", d.experts())
	d.expertsUsed()
	if d.has("expert_weights_norm") {
		d.setStated("norm_topk_prob", d.number("expert_weights_norm", 0) != 0)
	} else {
		d.setAssumed("norm_topk_prob", true)
	}
}

// gemma sets what Gemma 2 and 3 share. Only their 27B models do not scale attention by the head size,
// and llama.cpp recognises those by their number of layers.
func (d *draft) gemma(depthOf27B int64) {
	d.decoder()
	d.setAssumed("hidden_activation", "gelu_pytorch_tanh")
	if d.depth == depthOf27B {
		d.setAssumed("query_pre_attn_scalar", d.hidden/d.heads)
	} else {
		d.setAssumed("query_pre_attn_scalar", d.headSize)
	}
}

func (d *draft) gemma2() {
	d.gemma(46)
	d.rope()
	d.softCap("attn_logit_softcapping", 50)
	d.softCap("final_logit_softcapping", 30)
	if d.has("attention.sliding_window") {
		d.setStated("sliding_window", d.integer("attention.sliding_window", required))
	} else {
		d.setAssumed("sliding_window", 4096)
	}
	d.layerTypes(2)
}

func (d *draft) gemma3() {
	d.gemma(62)
	d.expect("attn_logit_softcapping", 0)
	d.softCap("final_logit_softcapping", 0)
	if window := d.integer("attention.sliding_window", 0); window > 0 {
		d.setStated("sliding_window", window)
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
		d.setStated(key, nil)
	case d.has(key):
		d.setStated(key, float(limit))
	default:
		d.setAssumed(key, float(limit))
	}
}

// layerTypes gives full attention to the last layer of each period, and a window to the others.
// It takes the period that applies if the metadata has none, and returns the one that it has used.
func (d *draft) layerTypes(period int64) int64 {
	const key = "attention.sliding_window_pattern"
	switch hasWindow, isList := d.values[key].([]bool); {
	case isList: // Ollama writes a bool for each layer
		period = int64(slices.Index(append(slices.Clip(hasWindow), false), false)) + 1
		agrees := func(kind string, isSliding bool) bool { return isSliding == (kind == "sliding_attention") }
		if !slices.EqualFunc(layerTypes(d.depth, period), hasWindow, agrees) {
			d.failf("%s%s does not repeat with one period over the layers", d.prefix, key)
		}
		d.ignore(key)
	case d.has(key):
		period = d.integer(key, required)
	default:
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
	switch window := d.integer("attention.sliding_window", 0); {
	case window > 0:
		d.setStated("sliding_window", window)
	case d.has("attention.sliding_window"):
		d.setStated("sliding_window", nil)
	default:
		d.setAssumed("sliding_window", nil)
	}
}

func (d *draft) phi3() {
	d.decoder()
	d.setAssumed("hidden_act", "silu")
	d.window()
	if d.headSize*d.heads != d.hidden {
		d.failf("phi3.rope.dimension_count cannot be trusted where the heads do not add up to the hidden size")
	}
	rotated := d.integer("rope.dimension_count", d.headSize)
	if rotated == 0 || rotated > d.headSize {
		d.failf("phi3.rope.dimension_count cannot be %d with heads of %d", rotated, d.headSize)
	}
	share := float64(rotated) / float64(d.headSize)
	if int64(share*float64(d.headSize)) < rotated { // transformers rounds that product down
		share = math.Nextafter(share, 1)
	}
	d.Set("original_max_position_embeddings", d.originalContext())
	parameters := d.scaled(d.theta("rope_theta", "rope.freq_base"))
	if d.ropeType != "" {
		d.incompletef("transformers has no %.40q rope scaling for Phi-3", d.ropeType)
	}
	d.setStated("partial_rotary_factor", float(share))
	parameters.Set("partial_rotary_factor", float(share))
	d.Set("rope_parameters", parameters)
}

func (d *draft) gpt2() {
	d.setSize("n_embd", d.hidden)
	d.setSize("n_layer", d.depth)
	d.setSize("n_head", d.heads)
	d.setSize("n_inner", d.innerSize())
	d.setSize("n_positions", d.dimension("position_embd", 0))
	d.ignore("context_length")
	d.expect("attention.head_count_kv", float64(d.heads))
	d.setStated("layer_norm_epsilon", float(d.number("attention.layer_norm_epsilon", required)))
	d.setAssumed("activation_function", "gelu_new")
	d.setAssumed("scale_attn_weights", true)
	d.setAssumed("scale_attn_by_inverse_layer_idx", false)
}
