package arch

import "maps"

const decoderLayers = "model.layers."

var ggufFamilies = []*GGUFFamily{
	{
		Name: "llama", ModelType: "llama", Class: "LlamaForCausalLM", Aliases: []string{"mistral"},
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: llamaLayer.with(pairedRows, gatedMLP).
			biased("attention_bias", attentionStems...).
			biased("mlp_bias", "ffn_gate", "ffn_up", "ffn_down"),
	},
	{
		Name: "llama", ModelType: "mixtral", Class: "MixtralForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: llamaLayer.with(pairedRows, routedExperts("block_sparse_moe", "w1", "w3", "w2")),
	},
	{
		Name: "qwen2", ModelType: "qwen2", Class: "Qwen2ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: llamaLayer.with(gatedMLP).biased(AlwaysBiased, "attn_q", "attn_k", "attn_v"),
	},
	{
		Name: "qwen3", ModelType: "qwen3", Class: "Qwen3ForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: qwen3Layer.with(gatedMLP),
	},
	{
		Name: "qwen3moe", ModelType: "qwen3_moe", Class: "Qwen3MoeForCausalLM",
		Top: llamaTop, LayerPrefix: decoderLayers,
		Layer: qwen3Layer.with(routedExperts("mlp", "gate_proj", "up_proj", "down_proj")),
	},
	{
		Name: "gemma2", ModelType: "gemma2", Class: "Gemma2ForCausalLM",
		Top: gemmaTop, LayerPrefix: decoderLayers,
		Layer: gemmaLayer,
	},
	{
		Name: "gemma3", ModelType: "gemma3_text", Class: "Gemma3ForCausalLM",
		Top: gemmaTop, LayerPrefix: decoderLayers,
		Layer: gemmaLayer.with(GGUFModules{
			"attn_q_norm": {Name: "self_attn.q_norm", Change: PlusOne},
			"attn_k_norm": {Name: "self_attn.k_norm", Change: PlusOne},
		}),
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
	llamaLayer = GGUFModules{
		"attn_norm":   {Name: "input_layernorm"},
		"attn_q":      {Name: "self_attn.q_proj"},
		"attn_k":      {Name: "self_attn.k_proj"},
		"attn_v":      {Name: "self_attn.v_proj"},
		"attn_output": {Name: "self_attn.o_proj"},
		"ffn_norm":    {Name: "post_attention_layernorm"},
	}
	pairedRows = GGUFModules{
		"attn_q": {Name: "self_attn.q_proj", Change: PairedQueries},
		"attn_k": {Name: "self_attn.k_proj", Change: PairedKeys},
	}
	gatedMLP = GGUFModules{
		"ffn_gate": {Name: "mlp.gate_proj"},
		"ffn_up":   {Name: "mlp.up_proj"},
		"ffn_down": {Name: "mlp.down_proj"},
	}
	qwen3Layer = llamaLayer.biased("attention_bias", attentionStems...).with(GGUFModules{
		"attn_q_norm": {Name: "self_attn.q_norm"},
		"attn_k_norm": {Name: "self_attn.k_norm"},
	})
	gemmaTop   = llamaTop.with(GGUFModules{"output_norm": {Name: "model.norm", Change: PlusOne}})
	gemmaLayer = llamaLayer.biased("attention_bias", attentionStems...).with(gatedMLP, GGUFModules{
		"attn_norm":           {Name: "input_layernorm", Change: PlusOne},
		"post_attention_norm": {Name: "post_attention_layernorm", Change: PlusOne},
		"ffn_norm":            {Name: "pre_feedforward_layernorm", Change: PlusOne},
		"post_ffw_norm":       {Name: "post_feedforward_layernorm", Change: PlusOne},
	})
)

// routedExperts returns a router and its experts, which a GGUF has stacked or, if it is an early one, a tensor each.
func routedExperts(block, gate, up, down string) GGUFModules {
	all := GGUFModules{"ffn_gate_inp": {Name: block + ".gate"}}
	for stem, name := range map[string]string{"ffn_gate": gate, "ffn_up": up, "ffn_down": down} {
		all[stem+"_exps"] = GGUFModule{Name: block + ".experts.#." + name, Change: StackedExperts}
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
