package lora_test

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/internal/model/config"
)

// embeddingFactors add 1 to the upper right of a 2 by 2 table.
func embeddingFactors(module string) tensors {
	return tensors{module + ".lora_embedding_A": matrix(1, 1, 0), module + ".lora_embedding_B": matrix(2, 0, 1)}
}

func TestTiesThatCannotBeFollowed(t *testing.T) {
	const (
		untied  = `{"tie_word_embeddings": false}`
		unknown = `{"model_type": "novel", "tie_word_embeddings": true, "vocab_size": 2}`
		layer   = "layers.0.self_attn.q_proj"
		zamba   = "model.layers.5.shared_transformer.self_attn.q_proj"
	)
	table := func(module string) tensors { return tensors{module + ".weight": zeros} }
	for name, c := range map[string]struct {
		config          string
		stored, trained tensors
		words           string
	}{
		"encoder and decoder": {`{"is_encoder_decoder": true}`, table("shared"), factors("lm_head"), "cannot untie"},
		"T5":                  {`{"model_type": "t5"}`, table("shared"), factors("lm_head"), "cannot untie"},
		"no head":             {untied, table("wte"), factors("lm_head"), `lacks "lm_head.weight"`},
		"one table resized": {
			untied, tensors{"wte.weight": zeros, "lm_head.weight": zeros},
			tensors{"wte.weight": matrix(3, 1, 2, 3, 4, 5, 6)}, `leaves "lm_head.weight"`,
		},
		"layers of two halves": {
			`{"model_type": "diffusion_gemma"}`, table("model.decoder." + layer), factors("model.decoder." + layer),
			"encoder.language_model." + layer,
		},
		"one block in many layers": {`{"model_type": "zamba2"}`, table(zamba), factors(zamba), "layers.*.shared"},
		"only the head is stored": {
			`{"model_type": "llama", "tie_word_embeddings": true}`, table("lm_head"), factors("lm_head"),
			"tied to an embedding",
		},
		"unknown table": {unknown, table("body.lookup"), embeddingFactors("body.lookup"), "cannot untie"},
		"unknown head":  {unknown, table("model.embed_tokens"), embeddingFactors("model.embed_tokens"), "cannot untie"},
		"unknown padded table": {
			`{"model_type": "novel", "tie_word_embeddings": true, "vocab_size": 1}`,
			table("model.lookup"), embeddingFactors("lookup"), "cannot untie",
		},
		"unknown saved table": {unknown, table("lookup"), table("lookup.modules_to_save.default"), "cannot untie"},
		"unknown pair": {
			unknown, tensors{"tok_embeddings.weight": zeros, "output.weight": zeros}, factors("output"), "cannot untie",
		},
	} {
		t.Run(name, func(t *testing.T) {
			wantRefusal(t, base(t, c.config, c.stored), adapter(t, "", c.trained), c.words)
		})
	}
}

func TestTablesThatAreNotTiedMerge(t *testing.T) {
	ones := matrix(2, 1, 1, 1, 1)
	for isTied, stored := range map[string]tensors{
		"false": {"lookup.weight": zeros},
		"true":  {"lookup.weight": zeros, "out.weight": ones},
	} {
		configText := `{"model_type": "novel", "vocab_size": 2, "tie_word_embeddings": ` + isTied + "}"
		m := merged(t, base(t, configText, stored), adapter(t, `"task_type": "CAUSAL_LM"`, embeddingFactors("lookup")))
		wantNumbers(t, m, "lookup.weight", 0, 1, 0, 0)
	}
}

func TestUntyingUnderOtherNames(t *testing.T) {
	for _, c := range []struct{ config, stored, trained, head string }{
		{`"ctrl", "architectures": ["CTRLLMHeadModel"]`, "transformer.w", "transformer.w", "lm_head"},
		{`"ctrl", "tie_word_embeddings": true`, "transformer.w", "transformer.w", "lm_head"},
		{`"rwkv", "architectures": ["RwkvForCausalLM"]`, "rwkv.embeddings", "rwkv.embeddings", "head"},
		{
			`"gemma3", "architectures": ["Gemma3ForConditionalGeneration"]`,
			"language_model.model.embed_tokens", "model.language_model.embed_tokens", "language_model.lm_head",
		},
	} {
		source := base(t, `{"model_type": `+c.config+`}`, tensors{c.stored + ".weight": zeros})
		m := merged(t, source, adapter(t, "", embeddingFactors(c.trained)))
		wantNumbers(t, m, c.stored+".weight", 0, 1, 0, 0)
		wantNumbers(t, m, c.head+".weight", 0, 0, 0, 0)
		if written := must(config.Read(t.Context(), m, config.Name)); written.Text("tie_word_embeddings") != "false" {
			t.Errorf("%s stays tied", c.config)
		}
	}
}

func TestATieThatOnlyTheFileRecords(t *testing.T) {
	source := singleFile(t, map[string]string{"second.weight": "first.weight"}, tensors{"first.weight": zeros})
	wantRefusal(t, source, adapter(t, "", factors("first")), `tied to "second.weight"`)
}

func TestTrainedBiasesReachTheirTies(t *testing.T) {
	source := base(t, `{"model_type": "bert"}`, tensors{"m.weight": zeros, "cls.predictions.bias": vector(0, 0)})
	biases := tensors{"cls.predictions.bias": vector(1, 2), "cls.predictions.decoder.bias": vector(1, 2)}
	wantNumbers(t, merged(t, source, adapter(t, "", factors("m"), biases)), "cls.predictions.bias", 1, 2)
}

func TestSavedModulesMustBeThere(t *testing.T) {
	const tied = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": true}`
	source := base(t, tied, tensors{
		"m.weight": zeros, "model.embed_tokens.weight": zeros,
		"model.layers.0.input_layernorm.weight": vector(0, 0), "model.layers.1.input_layernorm.weight": vector(0, 0),
	})
	firstNorm := tensors{"model.layers.0.input_layernorm.weight": vector(1, 2)}
	for key, more := range map[string]tensors{"embed_tokens": nil, "lm_head": nil, "layernorm": firstNorm} {
		path := adapter(t, `"modules_to_save": ["`+key+`"]`, factors("m"), more)
		wantRefusal(t, source, path, `modules_to_save names "`+key+`"`)
	}
	notInBase := `"task_type": "SEQ_CLS", "modules_to_save": ["classifier", "lm_head", "0.input_layernorm"]`
	m := merged(t, source, adapter(t, notInBase, factors("m"), firstNorm))
	wantNumbers(t, m, "model.layers.0.input_layernorm.weight", 1, 2)
}

// addFile writes tensors into an adapter's folder. A file's name does not decide its format.
func addFile(t *testing.T, dir, name string, all tensors) {
	t.Helper()
	if err := os.Rename(filepath.Join(folder(t, name, all, nil), name), filepath.Join(dir, name)); err != nil {
		t.Fatal(err)
	}
}

func TestNonLoRATrainables(t *testing.T) {
	const file = "non_lora_trainables.bin"
	source := base(t, `{}`, tensors{"m.weight": zeros, "norm.weight": vector(0, 0), "both.bias": vector(0)})
	path := adapter(t, "", factors("m"), tensors{"both.bias": vector(1)})
	trainables := tensors{
		"base_model.model.norm.weight":               vector(1, 2),
		"base_model.model.both.bias":                 vector(2),
		"base_model.model.m.base_layer.weight":       matrix(2, 5, 5, 5, 5),
		"base_model.model.model.mm_projector.0.bias": vector(3),
	}
	addFile(t, path, file, trainables)
	m := merged(t, source, path)
	wantNumbers(t, m, "norm.weight", 1, 2)
	wantNumbers(t, m, "both.bias", 1)
	wantNumbers(t, m, "m.weight", 5, 6, 5, 5)
	wantNumbers(t, m, "model.mm_projector.0.bias", 3)
	wantNote(t, m, "--config")

	maps.Copy(trainables, tensors{"base_model.model.other.weight": zeros})
	addFile(t, path, file, trainables)
	wantRefusal(t, source, path, file+"/base_model.model.other.weight")
	if err := os.WriteFile(filepath.Join(path, file), []byte("cut short"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, source, path, file)
}
