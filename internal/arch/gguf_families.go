package arch

import (
	"maps"
	"slices"
)

const decoderLayers = "model.layers."

var ggufFamilies = []*GGUFFamily{
	{
		Name: "llama", ModelType: "llama", Class: "LlamaForCausalLM", Aliases: []string{"mistral"},
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: llamaLayer.with(pairedRows, gatedMLP).
			biased("attention_bias", attentionStems...).
			biased("mlp_bias", "ffn_gate", "ffn_up", "ffn_down"),
		Settings: denseSettings,
		Fixed:    []GGUFFixed{usesSiLU},
	},
	{
		Name: "llama", ModelType: "mixtral", Class: "MixtralForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer:    llamaLayer.with(pairedRows, routedExperts("block_sparse_moe", "w1", "w3", "w2")),
		Settings: slices.Concat(denseSettings, expertSettings("num_local_experts", "num_experts_per_tok")),
		Fixed:    []GGUFFixed{usesSiLU},
	},
	{
		Name: "mistral3", ModelType: "ministral3", Class: "Ministral3ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer:    llamaLayer.with(pairedRows, gatedMLP),
		Settings: denseSettings,
		Fixed:    []GGUFFixed{usesSiLU},
	},
	{
		Name: "qwen2", ModelType: "qwen2", Class: "Qwen2ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer:    llamaLayer.with(gatedMLP).biased(AlwaysBiased, "attn_q", "attn_k", "attn_v"),
		Settings: denseSettings,
		Fixed:    []GGUFFixed{usesSiLU},
	},
	{
		Name: "qwen3", ModelType: "qwen3", Class: "Qwen3ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer:    qwen3Layer.with(gatedMLP),
		Settings: denseSettings,
		Fixed:    []GGUFFixed{usesSiLU, noAttentionBias},
	},
	{
		Name: "qwen3moe", ModelType: "qwen3_moe", Class: "Qwen3MoeForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: qwen3Layer.with(routedExperts("mlp", "gate_proj", "up_proj", "down_proj")),
		Settings: slices.Concat(decoderSettings, expertSettings("num_experts", "num_experts_per_tok"), []GGUFSetting{
			{Key: "feed_forward_length", Config: "intermediate_size", Role: Advisory}, // no layer uses it
			expertWidth,
		}),
		Fixed: []GGUFFixed{
			usesSiLU, noAttentionBias,
			{Config: "norm_topk_prob", Values: []string{"true"}},
			{Config: "decoder_sparse_step", Values: []string{"1", "null"}, IsDefault: true},
			{Config: "mlp_only_layers", Values: []string{"[]", "null"}, IsDefault: true},
		},
	},
	{
		Name: "qwen35", ModelType: "qwen3_5_text", Class: "Qwen3_5ForCausalLM",
		Top: shiftedTop, LayerPrefix: decoderLayers,
		Layer:    qwen35Layer.with(gatedMLP),
		Settings: slices.Concat(denseSettings, linearAttentionSettings),
		Fixed:    []GGUFFixed{usesSiLU, noAttentionBias},
	},
	{
		Name: "qwen35moe", ModelType: "qwen3_5_moe_text", Class: "Qwen3_5MoeForCausalLM",
		Top: shiftedTop, LayerPrefix: decoderLayers,
		Layer: qwen35Layer.with(routedExperts("mlp", "gate_proj", "up_proj", "down_proj"), GGUFModules{
			"ffn_gate_inp_shexp": {Name: "mlp.shared_expert_gate"},
			"ffn_gate_shexp":     {Name: "mlp.shared_expert.gate_proj"},
			"ffn_up_shexp":       {Name: "mlp.shared_expert.up_proj"},
			"ffn_down_shexp":     {Name: "mlp.shared_expert.down_proj"},
		}),
		Settings: slices.Concat(
			decoderSettings, linearAttentionSettings, expertSettings("num_experts", "num_experts_per_tok"),
			[]GGUFSetting{
				expertWidth,
				{Key: "expert_shared_feed_forward_length", Config: "shared_expert_intermediate_size"},
			}),
		Fixed: []GGUFFixed{usesSiLU, noAttentionBias},
	},
	{
		Name: "gemma2", ModelType: "gemma2", Class: "Gemma2ForCausalLM",
		Top: shiftedTop, LayerPrefix: decoderLayers,
		Layer: gemmaLayer,
		Settings: slices.Concat(denseSettings, []GGUFSetting{
			softCap("attn_logit_softcapping", 50),
			softCap("final_logit_softcapping", 30),
		}),
		Fixed: []GGUFFixed{usesTanhGELU, noAttentionBias, isCausal},
	},
	{
		Name: "gemma3", ModelType: "gemma3_text", Class: "Gemma3ForCausalLM",
		Top: shiftedTop, LayerPrefix: decoderLayers,
		Layer:    gemmaLayer.with(shiftedHeadNorms),
		Settings: slices.Concat(denseSettings, []GGUFSetting{softCap("final_logit_softcapping", 0)}),
		Fixed: []GGUFFixed{
			usesTanhGELU, noAttentionBias, isCausal,
			{Config: "attn_logit_softcapping", Values: []string{"null"}, IsDefault: true},
		},
	},
	{
		Name: "gemma4", ModelType: "gemma4_text", Class: "Gemma4ForCausalLM",
		Top: llamaTop.with(GGUFModules{
			"per_layer_token_embd": {Name: "model.embed_tokens_per_layer"},
			"per_layer_model_proj": {Name: "model.per_layer_model_projection"},
			"per_layer_proj_norm":  {Name: "model.per_layer_projection_norm"},
		}),
		LayerPrefix: decoderLayers,
		Layer:       gemma4Layer,
		Settings: slices.Concat(stackSettings, []GGUFSetting{
			{Key: "feed_forward_length", Config: "intermediate_size"},
			{Key: "attention.key_length_swa", Config: "head_dim"},
			{Key: "attention.shared_kv_layers", Config: "num_kv_shared_layers", MayBeZero: true},
			{Key: "embedding_length_per_layer_input", Config: "hidden_size_per_layer_input", MayBeZero: true},
			softCap("final_logit_softcapping", 0),
		}),
		Fixed: []GGUFFixed{
			usesTanhGELU, noAttentionBias,
			// "vision" concerns only the tokens of images.
			{Config: isCausal.Config, Values: []string{"null", "false", `"vision"`}, IsDefault: true},
		},
	},
	{
		Name: "gpt-oss", ModelType: "gpt_oss", Class: "GptOssForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: attention.biased("attention_bias", attentionStems...).with(GGUFModules{
			"post_attention_norm":  {Name: "post_attention_layernorm"},
			"attn_sinks.weight":    bare("self_attn.sinks", Unchanged),
			"ffn_gate_inp":         {Name: "mlp.router", Bias: AlwaysBiased},
			"ffn_gate_exps.weight": bare("mlp.experts.gate_up_proj", EvenOutputs),
			"ffn_gate_exps.bias":   bare("mlp.experts.gate_up_proj_bias", EvenOutputs),
			"ffn_up_exps.weight":   bare("mlp.experts.gate_up_proj", OddOutputs),
			"ffn_up_exps.bias":     bare("mlp.experts.gate_up_proj_bias", OddOutputs),
			"ffn_down_exps.weight": bare("mlp.experts.down_proj", TransposedWeight),
			"ffn_down_exps.bias":   bare("mlp.experts.down_proj_bias", Unchanged),
		}),
		Settings: slices.Concat(denseSettings, expertSettings("num_local_experts", "num_experts_per_tok"),
			[]GGUFSetting{{Key: expertWidth.Key, Config: "intermediate_size"}}),
		Fixed: []GGUFFixed{
			{Config: "swiglu_alpha", Values: []string{"1.702"}},
			{Config: "swiglu_limit", Values: []string{"7.0"}},
			{Config: "attention_bias", Values: []string{"true"}, IsDefault: true},
		},
	},
	{
		Name: "phi3", ModelType: "phi3", Class: "Phi3ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: GGUFModules{
			"attn_norm":   {Name: "input_layernorm"},
			"attn_qkv":    {Name: "self_attn.qkv_proj"},
			"attn_output": {Name: "self_attn.o_proj"},
			"ffn_norm":    {Name: "post_attention_layernorm"},
			"ffn_up":      {Name: "mlp.gate_up_proj"},
			"ffn_down":    {Name: "mlp.down_proj"},
		},
		Settings: denseSettings,
		Fixed:    []GGUFFixed{usesSiLU},
	},
	{
		Name: "gpt2", ModelType: "gpt2", Class: "GPT2LMHeadModel",
		Top: GGUFModules{
			"token_embd":    {Name: "transformer.wte"},
			"position_embd": {Name: "transformer.wpe"},
			"output_norm":   {Name: "transformer.ln_f", Bias: AlwaysBiased},
			"output":        {Name: "lm_head"},
		},
		LayerPrefix: "transformer.h.",
		Layer: GGUFModules{
			"attn_norm":   {Name: "ln_1", Bias: AlwaysBiased},
			"attn_qkv":    {Name: "attn.c_attn", Change: TransposedWeight, Bias: AlwaysBiased},
			"attn_output": {Name: "attn.c_proj", Change: TransposedWeight, Bias: AlwaysBiased},
			"ffn_norm":    {Name: "ln_2", Bias: AlwaysBiased},
			"ffn_up":      {Name: "mlp.c_fc", Change: TransposedWeight, Bias: AlwaysBiased},
			"ffn_down":    {Name: "mlp.c_proj", Change: TransposedWeight, Bias: AlwaysBiased},
		},
		Settings: []GGUFSetting{
			{Key: "embedding_length", Config: "n_embd"},
			{Key: "block_count", Config: "n_layer"},
			{Key: "attention.head_count", Config: "n_head"},
			{Key: "feed_forward_length", Config: "n_inner"},
			{Key: "context_length", Config: "n_positions"},
			{Key: "attention.layer_norm_epsilon", Config: "layer_norm_epsilon", Role: Behavioural, IsFloat: true},
		},
		Fixed: []GGUFFixed{
			{Config: "activation_function", Values: []string{`"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`}},
			{Config: "scale_attn_weights", Values: []string{"true"}},
			{Config: "scale_attn_by_inverse_layer_idx", Values: []string{"false", "null"}},
		},
	},
}

// The modules that several families share.
var (
	attentionStems = []string{"attn_q", "attn_k", "attn_v", "attn_output"}

	llamaTop = GGUFModules{
		"token_embd":  {Name: "model.embed_tokens"},
		"output_norm": {Name: "model.norm"},
		"output":      {Name: "lm_head"},
	}
	attention = GGUFModules{
		"attn_norm":   {Name: "input_layernorm"},
		"attn_q":      {Name: "self_attn.q_proj"},
		"attn_k":      {Name: "self_attn.k_proj"},
		"attn_v":      {Name: "self_attn.v_proj"},
		"attn_output": {Name: "self_attn.o_proj"},
	}
	llamaLayer = attention.with(GGUFModules{"ffn_norm": {Name: "post_attention_layernorm"}})
	pairedRows = GGUFModules{
		"attn_q": {Name: "self_attn.q_proj", Change: PairedQueries},
		"attn_k": {Name: "self_attn.k_proj", Change: PairedKeys},
	}
	gatedMLP = GGUFModules{
		"ffn_gate": {Name: "mlp.gate_proj"},
		"ffn_up":   {Name: "mlp.up_proj"},
		"ffn_down": {Name: "mlp.down_proj"},
	}
	headNorms = GGUFModules{
		"attn_q_norm": {Name: "self_attn.q_norm"},
		"attn_k_norm": {Name: "self_attn.k_norm"},
	}
	shiftedHeadNorms = GGUFModules{
		"attn_q_norm": {Name: "self_attn.q_norm", Change: PlusOne},
		"attn_k_norm": {Name: "self_attn.k_norm", Change: PlusOne},
	}
	qwen3Layer  = llamaLayer.biased("attention_bias", attentionStems...).with(headNorms)
	qwen35Layer = attention.with(shiftedHeadNorms, GGUFModules{
		"attn_norm":           {Name: "input_layernorm", Change: PlusOne},
		"post_attention_norm": {Name: "post_attention_layernorm", Change: PlusOne},
		"attn_qkv":            {Name: "linear_attn.in_proj_qkv", Change: TiledRows},
		"attn_gate":           {Name: "linear_attn.in_proj_z", Change: TiledRows},
		"ssm_alpha":           {Name: "linear_attn.in_proj_a", Change: TiledRows},
		"ssm_beta":            {Name: "linear_attn.in_proj_b", Change: TiledRows},
		"ssm_conv1d":          {Name: "linear_attn.conv1d", Change: TiledConvolution},
		"ssm_a":               bare("linear_attn.A_log", TiledDecay),
		"ssm_dt.bias":         bare("linear_attn.dt_bias", TiledRows),
		"ssm_norm":            {Name: "linear_attn.norm"},
		"ssm_out":             {Name: "linear_attn.out_proj", Change: TiledColumns},
	})
	gemma4Layer = attention.with(headNorms, gatedMLP, GGUFModules{
		"post_attention_norm":       {Name: "post_attention_layernorm"},
		"ffn_norm":                  {Name: "pre_feedforward_layernorm"},
		"post_ffw_norm":             {Name: "post_feedforward_layernorm"},
		"layer_output_scale.weight": bare("layer_scalar", Unchanged),
		"inp_gate":                  {Name: "per_layer_input_gate"},
		"proj":                      {Name: "per_layer_projection"},
		"post_norm":                 {Name: "post_per_layer_input_norm"},
		"ffn_gate_inp":              {Name: "router.proj"},
		"ffn_gate_inp.scale":        bare("router.scale", Unchanged),
		"ffn_down_exps.scale":       bare("router.per_expert_scale", Unchanged),
		"ffn_gate_up_exps.weight":   bare("experts.gate_up_proj", Unchanged),
		"ffn_down_exps.weight":      bare("experts.down_proj", Unchanged),
		"pre_ffw_norm_2":            {Name: "pre_feedforward_layernorm_2"},
		"post_ffw_norm_1":           {Name: "post_feedforward_layernorm_1"},
		"post_ffw_norm_2":           {Name: "post_feedforward_layernorm_2"},
	})
	shiftedTop = llamaTop.with(GGUFModules{"output_norm": {Name: "model.norm", Change: PlusOne}})
	gemmaLayer = llamaLayer.biased("attention_bias", attentionStems...).with(gatedMLP, GGUFModules{
		"attn_norm":           {Name: "input_layernorm", Change: PlusOne},
		"post_attention_norm": {Name: "post_attention_layernorm", Change: PlusOne},
		"ffn_norm":            {Name: "pre_feedforward_layernorm", Change: PlusOne},
		"post_ffw_norm":       {Name: "post_feedforward_layernorm", Change: PlusOne},
	})
)

func bare(name string, change GGUFChange) GGUFModule {
	return GGUFModule{Name: name, Change: change, IsBare: true}
}

// routedExperts returns a router and its experts, which a GGUF has stacked or, if it is an early one, a tensor each.
func routedExperts(block, gate, up, down string) GGUFModules {
	all := GGUFModules{"ffn_gate_inp": {Name: block + ".gate"}}
	for stem, name := range map[string]string{"ffn_gate": gate, "ffn_up": up, "ffn_down": down} {
		fused := "mlp.experts.gate_up_proj"
		if stem == "ffn_down" {
			fused = "mlp.experts.down_proj"
		}
		all[stem+"_exps"] = GGUFModule{Name: block + ".experts.#." + name, Change: StackedExperts, Fused: fused}
		all[stem+".#"] = GGUFModule{Name: block + ".experts.#." + name}
	}
	return all
}

// with returns a copy in which further modules are added or replaced.
func (m GGUFModules) with(others ...GGUFModules) GGUFModules {
	all := maps.Clone(m)
	for _, other := range others {
		maps.Copy(all, other)
	}
	return all
}

// biased returns a copy in which these modules have that [GGUFModule.Bias].
func (m GGUFModules) biased(key string, stems ...string) GGUFModules {
	all := maps.Clone(m)
	for _, stem := range stems {
		module := all[stem]
		module.Bias = key
		all[stem] = module
	}
	return all
}
