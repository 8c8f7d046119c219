package hfnames

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

const advice = "give --config SOURCE, the original's folder or address"

// configFile returns the config.json that goes with the restored model: the one beside the GGUF, or else one from its metadata.
func (g *gguf) configFile(ctx context.Context, restored *model.Model) model.SideFile {
	failed := func(format string, args ...any) model.SideFile {
		return model.SideFile{Path: config.Name, Err: fault.Unsupported(format, args...)}
	}
	given, err := config.Read(ctx, g.Model, config.Name)
	if err != nil {
		return model.SideFile{Path: config.Name, Err: err}
	}
	if err := g.checkWhole(restored); err != nil {
		return failed("no config.json would load %s rightly: %v", g.Source(), err)
	}
	d := g.draft()
	if text := cmp.Or(given.Object("text_config"), given); !isStub(text) {
		before := textOf(text)
		remarks, err := d.fit(text, given)
		if err != nil {
			return failed("this config.json is not that of %s: %v; %s", g.Source(), err, advice)
		}
		file, _ := g.SideFile(config.Name)
		if textOf(text) != before || text != given {
			file = text.File(config.Name)
		}
		if len(remarks) > 0 {
			file.Note = "config.json is used, though it has " + strings.Join(remarks, ", and ")
		}
		return file
	}
	if err := cmp.Or(d.lost, d.err); err != nil {
		return failed("config.json cannot be made from %s: %v; %s", g.Source(), err, advice)
	}
	file := d.File(config.Name)
	file.Note = "config.json is made from the GGUF's metadata"
	if given != nil {
		file.Note += ", as the one that was found lacks the model's sizes"
	}
	file.Note += fmt.Sprintf("; like llama.cpp, it assumes %s; if the original differs, give --config SOURCE", strings.Join(d.assumptions(), ", "))
	return file
}

func textOf(c *config.Object) string {
	text, _ := c.MarshalJSON()
	return string(text)
}

// isStub reports whether a config is too short to describe any model, like the {"model_type": "llama"} of many repositories.
func isStub(c *config.Object) bool {
	hasAny := func(keys ...string) bool { return slices.ContainsFunc(keys, c.Has) }
	return !hasAny("hidden_size", "n_embd", "d_model", "dim") || !hasAny("num_hidden_layers", "n_layer", "n_layers", "num_layers")
}

// fit checks the language model's part of a given config against the GGUF, and makes it load the restored tensors.
// What would load them wrongly is an error. Settings that someone may have changed on purpose are remarks.
func (d *draft) fit(c, whole *config.Object) (remarks []string, err error) {
	if c != whole || !c.Has("model_type") { // the GGUF has no vision tower
		c.Set("model_type", cmp.Or(c.String("model_type"), d.String("model_type")))
		c.Delete("architectures")
		for _, key := range []string{"bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype"} {
			if !c.Has(key) && whole.Has(key) {
				c.Set(key, rawValue(whole, key))
			}
		}
	}
	mayBeMistral := d.modelType == "llama" && !d.Has("attention_bias") && !d.Has("mlp_bias")
	if kind := c.String("model_type"); kind != d.modelType && (kind != "mistral" || !mayBeMistral) {
		return nil, fmt.Errorf("it has model_type=%.40s where the GGUF has %s", c.Text("model_type"), d.Text("model_type"))
	}
	c.Delete("quantization_config", "compression_config") // the tensors are no longer that checkpoint's
	var vocabulary int64
	if c.Get("vocab_size", &vocabulary) == nil && d.name == "gemma3" && vocabulary > d.side("token_embd", 0) {
		c.Delete("vocab_size") // the converter drops the rows that no token has
	}
	const tied = "tie_word_embeddings"
	if c.Text(tied) == "true" && d.Text(tied) == "false" {
		c.Delete(tied) // the GGUF has a head of its own, which tying would discard
	}

	rope, ownRope := ropeOf(c), ropeOf(d.Object)
	for _, key := range slices.Concat(d.sizes, d.stated, d.assumed) {
		got := cmp.Or(valueIfAny(rope, key), valueIfAny(c, key), d.implied(c, key))
		differs := fmt.Sprintf("%s=%.40s where the GGUF has %s", key, got, d.Text(key))
		switch {
		case got == "" && d.err != nil:
			return nil, fmt.Errorf("it lacks %s, and %w", key, d.err)
		case got == "null" && d.implied(c, key) == d.Text(key):
		case got == "":
			c.Set(key, rawValue(d.Object, key))
		case same(got, d.Text(key)):
		case slices.Contains(d.sizes, key):
			return nil, fmt.Errorf("it has %s", differs)
		case slices.Contains(d.stated, key) && d.err == nil:
			remarks = append(remarks, differs)
		}
	}
	switch got, want := rope.String("rope_type"), cmp.Or(d.ropeType, "default"); {
	case got != want && want != "default":
		return nil, fmt.Errorf("it has the rope type %.40q where the GGUF has %.40q", got, want)
	case got != want:
		remarks = append(remarks, fmt.Sprintf("%.40q rope scaling where the GGUF has none", got))
	case d.lost == nil && ownRope.Has("factor") && !same(rope.Text("factor"), ownRope.Text("factor")):
		remarks = append(remarks, fmt.Sprintf("the rope factor %s where the GGUF has %s", rope.Text("factor"), ownRope.Text("factor")))
	}
	return remarks, nil
}

// implied returns what transformers takes for a key that c leaves out, where that is known to be the GGUF's value or stands under another key.
func (d *draft) implied(c *config.Object, key string) string {
	switch {
	case key == "num_experts":
		return valueIfAny(c, "num_local_experts")
	case key == "partial_rotary_factor" && same(d.Text(key), "1"),
		key == "n_inner" && d.innerSize() == 4*d.hidden,
		key == "num_key_value_heads" && same(d.Text(key), d.Text("num_attention_heads")) && (valueIfAny(c, key) == "null" || c.String("model_type") == "llama"),
		key == "head_dim" && d.headSize*d.heads == d.hidden && !slices.Contains([]string{"qwen3", "gemma2", "gemma3"}, d.name),
		key == "sliding_window" && d.Text(key) == "null" && c.String("model_type") == "llama":
		return d.Text(key)
	}
	return ""
}

// valueIfAny returns a key's value as text, which may be "null", or "" if the key is missing.
func valueIfAny(c *config.Object, key string) string {
	if !slices.Contains(c.Keys(), key) {
		return ""
	}
	return c.Text(key)
}

func rawValue(c *config.Object, key string) (raw json.RawMessage) {
	_ = c.Get(key, &raw) // anything can be read as that
	return raw
}

// same compares numbers as a GGUF holds them, and other values as text.
func same(a, b string) bool {
	var x, y float32
	return a == b || strings.ContainsAny(a+b, ".e") && json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && x == y
}
