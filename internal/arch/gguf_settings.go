package arch

import (
	"math"
	"slices"
)

// A GGUFSetting is a number that a GGUF has under one key, and config.json under another.
// Rope and sliding windows are not among them, as their keys do not correspond one to one.
type GGUFSetting struct {
	// Key is without the architecture's name in front.
	Key, Config string
	Role        SettingRole
	// IsFloat says that it is a float32, and not a uint32.
	IsFloat bool
	// MayBeZero says that 0, which the config may spell null, turns a feature off.
	MayBeZero bool
	// Fallback is what llama.cpp takes for such a key if it is missing.
	Fallback float64
}

// A SettingRole says what depends on a setting.
type SettingRole uint8

// The roles.
const (
	// Structural settings fix the shapes of tensors.
	Structural SettingRole = iota
	// Behavioural ones change the logits, but no shape.
	Behavioural
	// Advisory ones change neither.
	Advisory
)

// A GGUFFixed is a key of config.json that changes the logits, and whose value llama.cpp has in its code.
type GGUFFixed struct {
	Config string
	// Values are the spellings of that value as JSON, the usual one first. "null" also stands for a missing key.
	Values []string
	// IsDefault says that the class has that value without being told.
	IsDefault bool
}

// The settings that several families share.
var (
	stackSettings = []GGUFSetting{
		{Key: "embedding_length", Config: "hidden_size"},
		{Key: "block_count", Config: "num_hidden_layers"},
		{Key: "attention.head_count", Config: "num_attention_heads"},
		{Key: "attention.head_count_kv", Config: "num_key_value_heads"},
		{Key: "context_length", Config: "max_position_embeddings", Role: Advisory},
		{Key: "attention.layer_norm_rms_epsilon", Config: "rms_norm_eps", Role: Behavioural, IsFloat: true},
	}
	decoderSettings = slices.Concat(stackSettings, []GGUFSetting{{Key: "attention.key_length", Config: "head_dim"}})
	denseSettings   = slices.Concat(decoderSettings, []GGUFSetting{
		{Key: "feed_forward_length", Config: "intermediate_size"},
	})
	linearAttentionSettings = []GGUFSetting{
		{Key: "ssm.conv_kernel", Config: "linear_conv_kernel_dim"},
		{Key: "ssm.state_size", Config: "linear_key_head_dim"},
		{Key: "ssm.state_size", Config: "linear_value_head_dim"},
		{Key: "ssm.group_count", Config: "linear_num_key_heads"},
		{Key: "ssm.time_step_rank", Config: "linear_num_value_heads"},
	}
	expertWidth = GGUFSetting{Key: "expert_feed_forward_length", Config: "moe_intermediate_size"}

	// Gemma4ExpertSettings are those that Gemma 4 has only under enable_moe_block.
	Gemma4ExpertSettings = append(expertSettings("num_experts", "top_k_experts"), expertWidth)

	usesSiLU     = GGUFFixed{Config: "hidden_act", Values: []string{`"silu"`, `"swish"`, "null"}}
	usesTanhGELU = GGUFFixed{
		Config: "hidden_activation", Values: []string{`"gelu_pytorch_tanh"`, `"gelu_new"`, "null"},
	}
	noAttentionBias = GGUFFixed{Config: "attention_bias", Values: []string{"false", "null"}, IsDefault: true}
	isCausal        = GGUFFixed{
		Config: "use_bidirectional_attention", Values: []string{"false", "null"}, IsDefault: true,
	}
)

func expertSettings(count, used string) []GGUFSetting {
	return []GGUFSetting{
		{Key: "expert_count", Config: count},
		{Key: "expert_used_count", Config: used, Role: Behavioural},
	}
}

func softCap(key string, fallback float64) GGUFSetting {
	return GGUFSetting{Key: key, Config: key, Role: Behavioural, IsFloat: true, MayBeZero: true, Fallback: fallback}
}

// ConfigDefaults has, as JSON by model_type, what transformers takes for the keys that a config.json leaves out.
// Published configs of multimodal models rely on that. A head_dim or a num_key_value_heads that is not listed
// follows from the other sizes.
var ConfigDefaults = map[string]string{
	"llama": `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
		"num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6}`,
	"mistral": `{` + mistralDefaults + `, "rms_norm_eps": 1e-6, "sliding_window": 4096}`,
	"mixtral": `{` + mistralDefaults + `, "rms_norm_eps": 1e-5, "num_local_experts": 8, "num_experts_per_tok": 2}`,
	"ministral3": `{"vocab_size": 131072, "num_key_value_heads": 8, "head_dim": 128, "rms_norm_eps": 1e-5,
		"max_position_embeddings": 262144}`,
	"qwen2": `{` + qwenDefaults + `, "num_key_value_heads": 32, "max_window_layers": 28}`,
	"qwen3": `{` + qwenDefaults + `, "num_key_value_heads": 32, "max_window_layers": 28, "head_dim": 128}`,
	"qwen3_moe": `{` + qwenDefaults + `, "num_key_value_heads": 4, "intermediate_size": 6144,
		"num_experts_per_tok": 8, "norm_topk_prob": false}`,
	"qwen3_5_text":     `{` + qwen35Defaults + `, "num_key_value_heads": 4}`,
	"qwen3_5_moe_text": `{` + qwen35Defaults + `, "num_key_value_heads": 2, "num_experts_per_tok": 8}`,
	"gemma2": `{` + gemmaDefaults + `, "vocab_size": 256000, "max_position_embeddings": 8192, "sliding_window": 4096,
		"query_pre_attn_scalar": 256, "final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0}`,
	"gemma3_text": `{` + gemmaDefaults + `, "vocab_size": 262208, "max_position_embeddings": 131072,
		"sliding_window": 4096, "query_pre_attn_scalar": 256, "num_hidden_layers": 26}`,
	"gemma4_text": `{` + gemmaDefaults + `, "vocab_size": 262144, "max_position_embeddings": 131072,
		"sliding_window": 512, "hidden_size_per_layer_input": 256, "global_head_dim": 512}`,
	"gpt_oss": `{"num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
		"sliding_window": 128, "num_experts_per_tok": 4, "swiglu_alpha": 1.702, "swiglu_limit": 7.0,
		"attention_bias": true}`,
	"phi3": `{"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}`,
	"gpt2": `{"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
		"layer_norm_epsilon": 1e-5, "activation_function": "gelu_new", "scale_attn_weights": true}`,
}

const (
	mistralDefaults = `"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
		"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072`
	qwenDefaults = `"vocab_size": 151936, "num_attention_heads": 32, "max_position_embeddings": 32768,
		"rms_norm_eps": 1e-6, "sliding_window": 4096`
	qwen35Defaults = `"head_dim": 256, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6,
		"partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
		"linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32`
	gemmaDefaults = `"hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8,
		"num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6`
)

// DefaultTheta returns the base of rope's frequencies that transformers takes for a config without one.
func DefaultTheta(modelType string) float64 {
	switch modelType {
	case "mixtral", "gemma3_text":
		return 1e6
	case "gpt_oss":
		return 150000
	}
	return 10000
}

// MultimodalTypes are the model_types whose text_config describes a language model that runs by itself.
var MultimodalTypes = []string{
	"gemma3", "gemma4", "idefics3", "internvl", "llava", "llava_next", "llava_onevision",
	"mistral3", "qwen2_audio", "qwen3_5", "qwen3_5_moe", "smolvlm", "voxtral",
}

// YaRNScale returns the factor of queries and keys under YaRN, for a context that is extended by factor.
func YaRNScale(factor, weight float64) float64 {
	return 1 + float64(0.1*weight*math.Log(max(factor, 1))) // the conversion keeps the compiler from fusing
}

// UnrotatedDivisor stands in rope_freqs for a pair that is not rotated: it divides the frequency down to nothing.
const UnrotatedDivisor = 1e30
