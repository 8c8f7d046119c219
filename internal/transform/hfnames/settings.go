package hfnames

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/arch"
)

// settingsByModelType has, for each [arch.GGUFFamily], the function that describes it in config.json's terms.
var settingsByModelType = map[string]func(*draft){
	"llama":            (*draft).llama,
	"mixtral":          (*draft).mixtral,
	"qwen2":            (*draft).qwen,
	"qwen3":            (*draft).qwen,
	"qwen3_moe":        (*draft).qwen3MoE,
	"gemma2":           (*draft).gemma2,
	"gemma3_text":      (*draft).gemma3,
	"phi3":             (*draft).phi3,
	"gpt2":             (*draft).gpt2,
	"ministral3":       (*draft).mistral3,
	"gpt_oss":          (*draft).gptOSS,
	"gemma4_text":      (*draft).gemma4,
	"qwen3_5_text":     (*draft).qwen35,
	"qwen3_5_moe_text": (*draft).qwen35,
}

// decoder sets what all classes but GPT-2 share.
func (d *draft) decoder() {
	_, keyHeads := d.headCounts()
	stem, heads := d.attentionLayer+"attn_k", keyHeads
	if _, isApart := d.family.Layer["attn_k"]; !isApart {
		stem, heads = "blk.0.attn_qkv", d.heads+2*keyHeads
	}
	if rows := d.dimension(stem, 0); rows%heads != 0 || rows/heads != d.headSize {
		d.failf("%s.weight does not have the shape for %d key heads", stem, keyHeads)
	}
	d.copyTables()
	d.ignore("attention.layer_norm_epsilon") // copied from a config that has both
}

// copyTables sets the keys that the family's tables have.
func (d *draft) copyTables() {
	d.copySettings(d.family.Settings)
	for _, fixed := range d.family.Fixed {
		if !fixed.IsDefault {
			d.setAssumed(fixed.Config, json.RawMessage(fixed.Values[0]))
		}
	}
}

func (d *draft) copySettings(table []arch.GGUFSetting) {
	for _, setting := range table {
		value, isStated := d.valueOf(setting), d.has(setting.Key) || setting.Fallback == 0
		switch {
		case setting.Role == arch.Structural:
			d.setSize(setting.Config, value)
		case setting.Role == arch.Advisory:
			d.Set(setting.Config, value)
		case isStated:
			d.setStated(setting.Config, value)
		default:
			d.setAssumed(setting.Config, value)
		}
	}
}

// valueOf returns a setting as the config has it. The shapes count for more than the metadata.
func (d *draft) valueOf(setting arch.GGUFSetting) any {
	key := setting.Key
	if size := d.knownSize(setting); size > 0 {
		d.ignore(key)
		return size
	}
	switch {
	case setting.IsFloat && setting.MayBeZero && d.number(key, setting.Fallback) == 0:
		return nil
	case setting.IsFloat && setting.MayBeZero:
		return float(d.number(key, setting.Fallback))
	case setting.IsFloat:
		return float(d.number(key, required))
	case setting.MayBeZero:
		return d.integer(key, 0)
	}
	value := d.integer(key, required)
	if key == "expert_used_count" && value > d.experts() {
		d.failf("%sexpert_used_count cannot be %d with %d experts", d.prefix, value, d.experts())
	}
	return value
}

// knownSize returns a size that the draft has already, or that a shape gives. Otherwise it returns 0.
func (d *draft) knownSize(setting arch.GGUFSetting) int64 {
	switch setting.Key {
	case "embedding_length":
		return d.hidden
	case "block_count":
		return d.depth
	case "attention.head_count_kv":
		_, keyHeads := d.headCounts()
		return keyHeads
	case "attention.key_length", "attention.key_length_swa":
		return d.headSize
	case "expert_count":
		return d.experts()
	case "expert_feed_forward_length":
		return d.innerSize()
	case "expert_shared_feed_forward_length":
		return d.dimension("blk.0.ffn_down_shexp", 1)
	case "feed_forward_length":
		if _, isDense := d.family.Layer["ffn_down"]; isDense {
			return d.dimension("blk.0.ffn_down", 1)
		}
		if setting.Role == arch.Advisory {
			return d.integer(setting.Key, d.innerSize())
		}
		return d.innerSize()
	case "context_length":
		if setting.Role == arch.Structural {
			return d.dimension("position_embd", 0)
		}
	}
	return 0
}

func (d *draft) llama() {
	name, _ := d.Header().Metadata["general.name"].(string)
	// The two classes compute the same, but only Mistral has a window, and only Llama has biases.
	hasBiases := d.hasBias("attention_bias") || d.hasBias("mlp_bias")
	needsMistral := d.has("attention.sliding_window") || d.hidden%d.heads != 0
	isMistral := !hasBiases && (needsMistral || strings.Contains(strings.ToLower(name), "mistral"))
	d.decoder()
	d.rope()
	if isMistral {
		d.becomeMistral()
	} else {
		d.alsoAssumed = append(d.alsoAssumed, "no sliding window")
	}
}

func (d *draft) becomeMistral() {
	d.Set("architectures", []string{"MistralForCausalLM"})
	d.Set("model_type", "mistral")
	d.window()
}

// mistral3 describes Ministral 3, which scales its queries by their position, or else the text model of Mistral Small.
func (d *draft) mistral3() {
	d.decoder()
	if key := "attention.temperature_scale"; d.has(key) {
		d.classRope.Set("llama_4_scaling_beta", float(d.number(key, 0)))
		d.classRope.Set("original_max_position_embeddings", d.originalContext())
		d.window()
	} else {
		d.becomeMistral()
	}
	d.rope()
}

func (d *draft) mixtral() {
	d.decoder()
	d.rope()
	d.window()
}

func (d *draft) gptOSS() {
	d.decoder()
	d.rope()
	d.setStated("sliding_window", d.integer("attention.sliding_window", required))
	d.layerTypes(2)
}

func (d *draft) qwen() {
	d.decoder()
	d.rope()
	d.setAssumed("use_sliding_window", false)
}

func (d *draft) qwen3MoE() {
	d.qwen()
	if key := "expert_weights_norm"; d.has(key) {
		d.assumed = slices.DeleteFunc(d.assumed, func(assumed string) bool { return assumed == "norm_topk_prob" })
		d.setStated("norm_topk_prob", d.number(key, 0) != 0)
	}
}

// gemma sets what Gemma 2 and 3 share. Only their 27B models do not scale attention by the head size,
// and llama.cpp recognises those by their number of layers.
func (d *draft) gemma() {
	d.decoder()
	if d.depth == int64(arch.GGUFSpecialLayerCount(d.family.Name)) {
		d.setAssumed("query_pre_attn_scalar", d.hidden/d.heads)
	} else {
		d.setAssumed("query_pre_attn_scalar", d.headSize)
	}
}

func (d *draft) gemma2() {
	d.gemma()
	d.rope()
	if d.has("attention.sliding_window") {
		d.setStated("sliding_window", d.integer("attention.sliding_window", required))
	} else {
		d.setAssumed("sliding_window", 4096)
	}
	d.layerTypes(2)
}

func (d *draft) gemma3() {
	d.gemma()
	d.expect("attn_logit_softcapping", 0)
	if window := d.integer("attention.sliding_window", 0); window > 0 {
		d.setStated("sliding_window", window)
		d.Set("sliding_window_pattern", d.layerTypes(6))
	} else {
		d.ignore("attention.sliding_window_pattern")
		d.setPeriodicLayerTypes(1)
		d.Set("sliding_window_pattern", 1)
	}
	d.ropeByLayer()
}

// layerTypes gives full attention to the last layer of each period, and a window to the others.
// It takes the period that applies if the metadata has none, and returns the one that it has used.
func (d *draft) layerTypes(period int64) int64 {
	const key = "attention.sliding_window_pattern"
	switch hasWindow, isList := d.values[key].([]bool); {
	case isList: // Ollama writes a bool for each layer
		period = arch.FirstPeriod(hasWindow)
		if !slices.Equal(arch.Periodic(d.depth, period), hasWindow) {
			d.failf("%s%s does not repeat with one period over the layers", d.prefix, key)
		}
		d.ignore(key)
	case d.has(key):
		period = d.integer(key, required)
	default:
		d.alsoAssumed = append(d.alsoAssumed, fmt.Sprint("full attention in one layer of ", period))
	}
	d.setPeriodicLayerTypes(period)
	return period
}

func (d *draft) setPeriodicLayerTypes(period int64) {
	hasWindow := arch.Periodic(d.depth, period)
	d.Set("layer_types", d.typesOfLayers(arch.SlidingAttention, func(layer int64) bool { return hasWindow[layer] }))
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
	d.window()
	if d.headSize*d.heads != d.hidden {
		d.failf("phi3.rope.dimension_count cannot be trusted where the heads do not add up to the hidden size")
	}
	d.Set("original_max_position_embeddings", d.originalContext())
	d.partialRope()
	if d.ropeType != "" {
		d.incompletef("transformers has no %.40q rope scaling for Phi-3", d.ropeType)
	}
}

func (d *draft) gpt2() {
	d.copyTables()
	d.expect("attention.head_count_kv", float64(d.heads))
}
