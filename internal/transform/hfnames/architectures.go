package hfnames

import (
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
)

// An architecture is what llama.cpp's converter does to one class of transformers.
type architecture struct {
	modelType, class string
	// top and layer are keyed by a GGUF's names, without "blk.N." and without ".weight" or ".bias".
	top, layer  modules
	layerPrefix string
	// settings describes the model in config.json's terms.
	settings func(*draft)
}

// A module has a weight, and perhaps a bias.
type module struct {
	name   string // the original's; "#" stands for an expert's number
	change change
	// bias is "" if the class has none, always if it has one, or else the key of config.json that gives it one.
	bias string
}

type modules map[string]module

const always = "always"

// A change is what the converter has done to a module's values.
type change uint8

const (
	unchanged change = iota
	pairedQueries
	pairedKeys
	plusOne
	transposed // the weight, not the bias
	stacked
)

// architectures are keyed by general.architecture.
var architectures = map[string]*architecture{
	"llama": {"llama", "LlamaForCausalLM", llamaTop, llamaLayer.with(pairedRows, gatedMLP).
		biased("attention_bias", attention...).biased("mlp_bias", "ffn_gate", "ffn_up", "ffn_down"), layers, (*draft).llama},
	"qwen2":    {"qwen2", "Qwen2ForCausalLM", llamaTop, llamaLayer.with(gatedMLP).biased(always, "attn_q", "attn_k", "attn_v"), layers, (*draft).qwen},
	"qwen3":    {"qwen3", "Qwen3ForCausalLM", llamaTop, qwen3Layer.with(gatedMLP), layers, (*draft).qwen},
	"qwen3moe": {"qwen3_moe", "Qwen3MoeForCausalLM", llamaTop, qwen3Layer.with(experts("mlp", "gate_proj", "up_proj", "down_proj")), layers, (*draft).qwen3MoE},
	"gemma2":   {"gemma2", "Gemma2ForCausalLM", gemmaTop, gemmaLayer, layers, (*draft).gemma2},
	"gemma3": {"gemma3_text", "Gemma3ForCausalLM", gemmaTop, gemmaLayer.with(modules{
		"attn_q_norm": {name: "self_attn.q_norm", change: plusOne},
		"attn_k_norm": {name: "self_attn.k_norm", change: plusOne},
	}), layers, (*draft).gemma3},
	"phi3": {"phi3", "Phi3ForCausalLM", llamaTop, modules{
		"attn_norm":   {name: "input_layernorm"},
		"attn_qkv":    {name: "self_attn.qkv_proj"},
		"attn_output": {name: "self_attn.o_proj"},
		"ffn_norm":    {name: "post_attention_layernorm"},
		"ffn_up":      {name: "mlp.gate_up_proj"},
		"ffn_down":    {name: "mlp.down_proj"},
	}, layers, (*draft).phi3},
	"gpt2": {"gpt2", "GPT2LMHeadModel", modules{
		"token_embd":    {name: "transformer.wte"},
		"position_embd": {name: "transformer.wpe"},
		"output_norm":   {name: "transformer.ln_f", bias: always},
		"output":        {name: "lm_head"},
	}, modules{
		"attn_norm":   {"ln_1", unchanged, always},
		"attn_qkv":    {"attn.c_attn", transposed, always},
		"attn_output": {"attn.c_proj", transposed, always},
		"ffn_norm":    {"ln_2", unchanged, always},
		"ffn_up":      {"mlp.c_fc", transposed, always},
		"ffn_down":    {"mlp.c_proj", transposed, always},
	}, "transformer.h.", (*draft).gpt2},
}

// mixtral is filed as a llama that has experts.
var mixtral = &architecture{
	"mixtral", "MixtralForCausalLM", llamaTop, llamaLayer.with(pairedRows, experts("block_sparse_moe", "w1", "w3", "w2")), layers, (*draft).mixtral,
}

const layers = "model.layers."

var (
	attention = []string{"attn_q", "attn_k", "attn_v", "attn_output"}

	llamaTop = modules{
		"token_embd":  {name: "model.embed_tokens"},
		"output_norm": {name: "model.norm"},
		"output":      {name: "lm_head"},
	}
	llamaLayer = modules{
		"attn_norm":   {name: "input_layernorm"},
		"attn_q":      {name: "self_attn.q_proj"},
		"attn_k":      {name: "self_attn.k_proj"},
		"attn_v":      {name: "self_attn.v_proj"},
		"attn_output": {name: "self_attn.o_proj"},
		"ffn_norm":    {name: "post_attention_layernorm"},
	}
	pairedRows = modules{
		"attn_q": {name: "self_attn.q_proj", change: pairedQueries},
		"attn_k": {name: "self_attn.k_proj", change: pairedKeys},
	}
	gatedMLP = modules{
		"ffn_gate": {name: "mlp.gate_proj"},
		"ffn_up":   {name: "mlp.up_proj"},
		"ffn_down": {name: "mlp.down_proj"},
	}
	qwen3Layer = llamaLayer.biased("attention_bias", attention...).with(modules{
		"attn_q_norm": {name: "self_attn.q_norm"},
		"attn_k_norm": {name: "self_attn.k_norm"},
	})
	gemmaTop   = llamaTop.with(modules{"output_norm": {name: "model.norm", change: plusOne}})
	gemmaLayer = llamaLayer.biased("attention_bias", attention...).with(gatedMLP, modules{
		"attn_norm":           {name: "input_layernorm", change: plusOne},
		"post_attention_norm": {name: "post_attention_layernorm", change: plusOne},
		"ffn_norm":            {name: "pre_feedforward_layernorm", change: plusOne},
		"post_ffw_norm":       {name: "post_feedforward_layernorm", change: plusOne},
	})
)

// experts gives a router and its experts, which are stacked or, in early files, a tensor each.
func experts(block, gate, up, down string) modules {
	all := modules{"ffn_gate_inp": {name: block + ".gate"}}
	for stem, name := range map[string]string{"ffn_gate": gate, "ffn_up": up, "ffn_down": down} {
		all[stem+"_exps"] = module{name: block + ".experts.#." + name, change: stacked}
		all[stem+".#"] = module{name: block + ".experts.#." + name}
	}
	return all
}

func (m modules) with(others ...modules) modules {
	all := maps.Clone(m)
	for _, other := range others {
		maps.Copy(all, other)
	}
	return all
}

func (m modules) biased(key string, stems ...string) modules {
	all := maps.Clone(m)
	for _, stem := range stems {
		all[stem] = module{m[stem].name, m[stem].change, key}
	}
	return all
}

// A gguf is a model of a known architecture.
type gguf struct {
	*model.Model
	*architecture
	name string // general.architecture
}

func recognise(m *model.Model) (*gguf, error) {
	metadata := m.Header().Metadata
	name, _ := metadata["general.architecture"].(string)
	g := &gguf{m, architectures[name], name}
	switch kind, _ := metadata["general.type"].(string); {
	case kind == "adapter" || metadata["adapter.type"] != nil:
		return nil, fault.Unsupported("it is a LoRA adapter, not a model")
	case kind == "mmproj" || name == "clip":
		return nil, fault.Unsupported("it is an mmproj file, whose architecture %.80q holds no language model", name)
	case kind != "" && kind != "model":
		return nil, fault.Unsupported("its general.type is %.80q, not a model", kind)
	case name == "":
		return nil, fault.Unsupported("its metadata has no general.architecture")
	case g.architecture == nil:
		return nil, fault.Unsupported("the architecture %.80q is not known; these are: %s", name, strings.Join(slices.Sorted(maps.Keys(architectures)), ", "))
	}
	keys := g.keys()
	if name == "llama" && keys.whole("expert_count", 0) > 0 {
		g.architecture = mixtral
	}
	return g, keys.err
}
