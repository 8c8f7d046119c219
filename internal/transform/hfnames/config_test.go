package hfnames_test

import (
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/test/modeltest"
)

// wantConfig compares the keys that want has, and the way that their numbers are written.
func wantConfig(t *testing.T, m *model.Model, want string) {
	t.Helper()
	got, err := config.Read(t.Context(), m, config.Name)
	wanted, parseErr := config.Parse([]byte(want))
	if err != nil || parseErr != nil {
		t.Fatal(err, parseErr)
	}
	for _, key := range wanted.Keys() {
		if got.Text(key) != wanted.Text(key) {
			t.Errorf("%s: got %s, want %s", key, got.Text(key), wanted.Text(key))
		}
	}
}

func halves(f *file, kind uint32) *file {
	for name, s := range f.tensors {
		if len(s.shape) > 1 {
			f.add(name, stored{kind, s.shape, s.data[:len(s.data)/2]})
		}
	}
	return f
}

func TestTheConfigFromMetadata(t *testing.T) {
	check := func(f *file, want string) {
		t.Helper()
		wantConfig(t, f.mustOpen(t), want)
	}
	check(tiny("llama"), `{"model_type": "llama", "vocab_size": 10, "hidden_size": 32, "intermediate_size": 6,
		"head_dim": 8, "num_key_value_heads": 2, "rms_norm_eps": 1e-05, "rope_theta": 500000.0, "rope_scaling": null,
		"tie_word_embeddings": true, "dtype": "float32"}`)

	biased := tiny("llama").set("general.name", "Mistral").add("blk.0.ffn_up.bias", counting(6))
	check(biased.add("output.weight", counting(10, 32)),
		`{"model_type": "llama", "mlp_bias": true, "attention_bias": null, "tie_word_embeddings": false}`)
	check(tiny("llama").set(".attention.sliding_window", 7), `{"model_type": "mistral", "sliding_window": 7}`)

	withTokens := tiny("llama").set("tokenizer.ggml.bos_token_id", 0, "tokenizer.ggml.eos_token_id", 2,
		"tokenizer.ggml.eot_token_id", 3, "tokenizer.ggml.padding_token_id", 10)
	check(withTokens, `{"bos_token_id": 0, "eos_token_id": [2, 3], "pad_token_id": null}`)

	check(tiny("llama").set(".rope.scale_linear", 4.0, ".rope.freq_base", nil),
		`{"rope_parameters": {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}}`)
	yarn := tiny("qwen3").set(".rope.scaling.type", "yarn", ".rope.scaling.factor", 4.0,
		".rope.scaling.original_context_length", 16, ".rope.scaling.yarn_beta_fast", 8.0)
	check(yarn, `{"rope_scaling":
		{"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16, "beta_fast": 8.0}}`)

	check(withExperts("qwen3moe"), `{"model_type": "qwen3_moe", "num_experts": 3, "num_experts_per_tok": 2,
		"moe_intermediate_size": 6, "norm_topk_prob": true}`)
	check(tiny("gemma2").set(".final_logit_softcapping", 3.0), `{"query_pre_attn_scalar": 8,
		"attn_logit_softcapping": 50.0, "final_logit_softcapping": 3.0, "layer_types": ["sliding_attention"]}`)
	check(tiny("gemma3"),
		`{"model_type": "gemma3_text", "rope_local_base_freq": 10000.0, "layer_types": ["full_attention"]}`)
	check(tiny("phi3").set(".rope.dimension_count", 6, ".attention.sliding_window", 0),
		`{"partial_rotary_factor": 0.75, "sliding_window": null}`)

	gpt2 := tiny("gpt2").add("position_embd.weight", counting(5, 32)).
		set(".feed_forward_length", 128, ".attention.layer_norm_epsilon", 1e-3).
		set(".attention.layer_norm_rms_epsilon", nil, ".rope.freq_base", nil, ".attention.head_count_kv", nil)
	check(gpt2, `{"n_inner": 6, "n_positions": 5, "layer_norm_epsilon": 0.001}`)

	check(halves(tiny("llama"), 30), `{"dtype": "bfloat16", "torch_dtype": "bfloat16"}`)
	check(halves(tiny("llama"), 1), `{"dtype": "float16"}`)
	check(halves(tiny("gemma2"), 1), `{"dtype": "float32", "model_type": "gemma2"}`)
	check(halves(tiny("llama"), 1).add("blk.0.attn_v.weight", q8(16, 32)), `{"dtype": "float32"}`)
}

const llamaConfig = `{"model_type": "llama", "vocab_size": 10, "hidden_size": 32, "intermediate_size": 6,
	"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2, "hidden_act": "silu",
	"rms_norm_eps": 0.00001, "rope_theta": 500000, "tie_word_embeddings": true}`

// llamaWith adds keys, which replace those that it has.
func llamaWith(keys string) string { return strings.TrimSuffix(llamaConfig, "}") + ", " + keys + "}" }

func llama3() *file { return tiny("llama").add("rope_freqs.weight", counting(4)) }

func TestAConfigThatWouldBeWrongDoesNotOpen(t *testing.T) {
	yarn := func() *file { return tiny("qwen2").set(".rope.scaling.type", "yarn", ".rope.scaling.factor", 4.0) }
	for words, f := range map[string]*file{
		"rope_freqs.weight; give --config": llama3(),
		"llama3 rope scaling":              llama3().beside(`{"model_type": "llama"}`),
		"rope_factors_long":                tiny("phi3").add("rope_factors_long.weight", counting(4)),
		"yarn_attn_factor":                 yarn().set(".rope.scaling.yarn_attn_factor", 0.9),
		`"ntk"`:                            yarn().set(".rope.scaling.type", "ntk"),
		"llama.logit_scale":                tiny("llama").set(".logit_scale", 2.0),
		"attention.causal":                 tiny("qwen3").set(".attention.causal", false),
		"dimension_count is 4":             tiny("llama").set(".rope.dimension_count", 4),
		"lacks gemma3.rope.freq_base":      tiny("gemma3").set(".rope.freq_base", nil),
		"epsilon is not one number":        tiny("llama").set(".attention.layer_norm_rms_epsilon", "small"),
		"lacks model.layers.0.mlp.up_proj": tiny("llama").drop("blk.0.ffn_up.weight").beside(llamaConfig),
		"lacks model.layers.1.":            tiny("gemma2").set(".block_count", 1<<31),
		"blk.1.attn_norm.weight lies":      tiny("llama").add("blk.1.attn_norm.weight", counting(32)),
		"JSON is not valid":                tiny("llama").beside("{"),
		`model_type="llama"`:               tiny("qwen2").beside(llamaConfig),
		"num_hidden_layers=2":              tiny("llama").beside(llamaWith(`"num_hidden_layers": 2`)),
		"num_attention_heads=2":            tiny("llama").beside(llamaWith(`"num_attention_heads": 2`)),
		"vocab_size=12":                    tiny("llama").beside(llamaWith(`"vocab_size": 12`)),
		"tie_word_embeddings=false":        tiny("llama").beside(llamaWith(`"tie_word_embeddings": false`)),
		`rope type "default"`:              llama3().beside(llamaConfig),
	} {
		m := f.mustOpen(t, "--dtype=float32")
		if side, _ := m.SideFile(config.Name); side.Err == nil || !strings.Contains(side.Err.Error(), words) {
			t.Errorf("got %v, want %s", side.Err, words)
		}
		wantTensor(t, m, "model.embed_tokens.weight", tensor.Float32, tensor.Shape{10, 32}, counting(10, 32).data)
	}
}

func TestAGivenConfigThatFitsIsLeftAsItIs(t *testing.T) {
	for _, f := range []*file{
		tiny("llama").set(".logit_scale", 2.0).beside(llamaConfig),
		llama3().beside(llamaWith(`"rope_scaling": {"rope_type": "llama3", "factor": 8.0}`)),
		llama3().beside(llamaWith(`"rope_theta": null, "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5}`)),
	} {
		m := f.mustOpen(t)
		side, _ := m.SideFile(config.Name)
		if got, err := modeltest.ReadPart(m, side.Part()); string(got) != f.config || side.Note != "" {
			t.Errorf("got %s, %v and the note %q", got, err, side.Note)
		}
	}
}

func TestAGivenConfigIsFittedOrRemarkedOn(t *testing.T) {
	const gemma = `{"model_type": "gemma3", "eos_token_id": [1, 6], "vision_config": {},
		"text_config": {"model_type": "gemma3_text", "hidden_size": 32, "num_hidden_layers": 1, "vocab_size": 16}}`
	for _, c := range []struct {
		*file
		want, note string
	}{
		{tiny("llama"), `{"hidden_size": 32}`, `assumes hidden_act="silu"`},
		{tiny("llama").beside(`{"model_type": "mistral"}`), `{"hidden_size": 32}`, "lacks the model's sizes"},
		{tiny("llama").beside(llamaWith(`"rope_theta": 100`)), `{"rope_theta": 100}`,
			"rope_theta=100.0 where the GGUF has 500000.0"},
		{tiny("llama").beside(llamaWith(`"rope_scaling": {"type": "dynamic"}`)),
			`{"rope_scaling": {"type": "dynamic"}}`, `"dynamic" rope scaling`},
		{tiny("llama").beside(llamaWith(`"quantization_config": {"quant_method": "awq"}`)),
			`{"quantization_config": null}`, ""},
		{tiny("llama").add("output.weight", counting(10, 32)).beside(llamaConfig),
			`{"tie_word_embeddings": false}`, ""},
		{tiny("llama").beside(`{"hidden_size": 32, "num_hidden_layers": 1, "mine": 1}`),
			`{"model_type": "llama", "num_attention_heads": 4, "rope_theta": 500000.0, "mine": 1}`, ""},
		{tiny("gemma3").beside(gemma),
			`{"model_type": "gemma3_text", "vocab_size": 10, "head_dim": 8, "eos_token_id": [1, 6],
			"vision_config": null}`, ""},
	} {
		m := c.mustOpen(t, "--dtype=bfloat16")
		wantConfig(t, m, c.want)
		if side, _ := m.SideFile(config.Name); !strings.Contains(side.Note, c.note) || c.note == "" && side.Note != "" {
			t.Errorf("got the note %q, want %q", side.Note, c.note)
		}
	}
}
