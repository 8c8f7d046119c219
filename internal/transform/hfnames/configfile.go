package hfnames

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
)

const advice = "give --config SOURCE, the original's folder or address"

// configFile returns the config.json that goes with the restored model: the one beside the GGUF, or else one from its
// metadata.
func (g *gguf) configFile(ctx context.Context, restored *model.Model) model.SideFile {
	failed := func(format string, args ...any) model.SideFile {
		return model.SideFile{Path: config.Name, Err: fault.Unsupported(format, args...)}
	}
	given, err := config.Read(ctx, g.Model, config.Name)
	if err != nil {
		return model.SideFile{Path: config.Name, Err: err}
	}
	if err := g.checkComplete(restored); err != nil {
		return failed("no config.json would load %s rightly: %v", g.Source(), err)
	}
	d := g.draft(ctx)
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
	if err := cmp.Or(d.incomplete, d.err); err != nil {
		return failed("config.json cannot be made from %s: %v; %s", g.Source(), err, advice)
	}
	file := d.File(config.Name)
	file.Note = "config.json is made from the GGUF's metadata"
	if given != nil {
		file.Note += ", as the one that was found lacks the model's sizes"
	}
	file.Note += "; like llama.cpp, it assumes " + strings.Join(d.assumptions(), ", ")
	file.Note += "; if the original differs, give --config SOURCE"
	return file
}

func textOf(c *config.Object) string {
	text, _ := c.MarshalJSON()
	return string(text)
}

// isStub reports whether a config is too short to describe any model, like the {"model_type": "llama"} of many
// repositories.
func isStub(c *config.Object) bool {
	hasAny := func(keys ...string) bool { return slices.ContainsFunc(keys, c.Has) }
	hasWidth := hasAny("hidden_size", "n_embd", "d_model", "dim")
	hasDepth := hasAny("num_hidden_layers", "n_layer", "n_layers", "num_layers")
	return !hasWidth || !hasDepth
}

// fit checks c, the language model's part of a given config, against the GGUF, and edits it so that it loads the
// restored tensors. What would load them wrongly is an error. A setting that someone may have changed on purpose
// gives a remark.
func (d *draft) fit(c, whole *config.Object) (remarks []string, err error) {
	if c != whole || !c.Has("model_type") {
		d.makeStandalone(c, whole)
	}
	mayBeMistral := d.family.ModelType == "llama" && !d.Has("attention_bias") && !d.Has("mlp_bias") ||
		d.String("model_type") == "mistral"
	if kind := c.String("model_type"); kind != d.family.ModelType && (kind != "mistral" || !mayBeMistral) {
		return nil, fmt.Errorf("it has model_type=%.40s where the GGUF has %s",
			c.Text("model_type"), d.Text("model_type"))
	}
	d.deleteOutdated(c)
	rope := ropeOf(c)
	for _, key := range slices.Concat(d.sizes, d.stated, d.assumed) {
		got := cmp.Or(valueIfAny(rope, key), valueIfAny(c, key), d.implied(c, key))
		difference := fmt.Sprintf("%s=%.40s where the GGUF has %s", key, got, d.Text(key))
		switch {
		case got == "" && d.err != nil:
			return nil, fmt.Errorf("it lacks %s, and %w", key, d.err)
		case got == "null" && d.implied(c, key) == d.Text(key):
		case got == "":
			c.Set(key, d.Raw(key))
		case same(got, d.Text(key)):
		case slices.Contains(d.sizes, key):
			return nil, fmt.Errorf("it has %s", difference)
		case slices.Contains(d.stated, key) && d.err == nil:
			remarks = append(remarks, difference)
		}
	}
	ropeRemarks, err := d.compareRope(rope)
	return append(remarks, ropeRemarks...), err
}

// makeStandalone turns the text_config of a multimodal model into a config of its own.
func (d *draft) makeStandalone(c, whole *config.Object) {
	c.Set("model_type", cmp.Or(c.String("model_type"), d.String("model_type")))
	c.Delete("architectures")
	for _, key := range []string{"bos_token_id", "eos_token_id", "pad_token_id", "dtype", "torch_dtype"} {
		if !c.Has(key) && whole.Has(key) {
			c.Set(key, whole.Raw(key))
		}
	}
}

// deleteOutdated deletes the keys that were true of the original, and are not of its GGUF.
func (d *draft) deleteOutdated(c *config.Object) {
	c.Delete("quantization_config", "compression_config")
	var vocabulary int64
	_ = c.Get("vocab_size", &vocabulary) // anything but a number is refused when the sizes are compared
	if d.family.Name == "gemma3" && vocabulary > d.dimension("token_embd", 0) {
		c.Delete("vocab_size") // the converter drops the rows that no token has
	}
	const tied = "tie_word_embeddings"
	if c.Text(tied) == "true" && d.Text(tied) == "false" {
		c.Delete(tied) // the GGUF has a head of its own, which tying would discard
	}
}

// compareRope compares a given config's rope scaling with the GGUF's.
func (d *draft) compareRope(rope *config.Object) (remarks []string, err error) {
	own := ropeOf(d.Object)
	factor, ownFactor := rope.Text("factor"), own.Text("factor")
	switch got, want := rope.String("rope_type"), cmp.Or(d.ropeType, "default"); {
	case got != want && want != "default":
		return nil, fmt.Errorf("it has the rope type %.40q where the GGUF has %.40q", got, want)
	case got != want:
		return []string{fmt.Sprintf("%.40q rope scaling where the GGUF has none", got)}, nil
	case d.incomplete == nil && own.Has("factor") && !same(factor, ownFactor):
		return []string{fmt.Sprintf("the rope factor %s where the GGUF has %s", factor, ownFactor)}, nil
	}
	return nil, nil
}

// implied returns the value that transformers takes for a key that c leaves out, if that is known to be the GGUF's
// value, or if c has it under another key. Otherwise it returns "".
func (d *draft) implied(c *config.Object, key string) string {
	own, isLlama := d.Text(key), c.String("model_type") == "llama"
	isDefault := false
	switch key {
	case "num_experts":
		return valueIfAny(c, "num_local_experts")
	case "partial_rotary_factor":
		isDefault = same(own, "1")
	case "n_inner":
		isDefault = d.innerSize() == 4*d.hidden
	case "num_key_value_heads":
		isDefault = same(own, d.Text("num_attention_heads")) && (valueIfAny(c, key) == "null" || isLlama)
	case "head_dim":
		hasFixedDefault := strings.Contains(arch.ConfigDefaults[c.String("model_type")], `"head_dim"`)
		isDefault = d.headSize*d.heads == d.hidden && !hasFixedDefault
	case "sliding_window":
		isDefault = own == "null" && isLlama
	}
	if isDefault {
		return own
	}
	return ""
}

// valueIfAny returns a key's value as text, which may be "null", or "" if the key is missing.
func valueIfAny(c *config.Object, key string) string {
	if c.Raw(key) == nil {
		return ""
	}
	return c.Text(key)
}

// same compares floats as the float32 that a GGUF holds, and other values as text.
func same(a, b string) bool {
	var x, y float32
	areNumbers := json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil
	return a == b || areNumbers && strings.ContainsAny(a+b, ".e") && x == y
}
