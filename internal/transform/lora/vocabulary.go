package lora

import (
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
)

// The tensors with a row for each token, as transformers names them.
var (
	isEmbedding = lazy.Matcher(`(^|\.)(embed_tokens|wte|word_embeddings?|embed_in|tok_embeddings|tokens_embed|shared|embeddings)\.weight$`)
	isHead      = lazy.Matcher(`(^|\.)lm_head\.weight$|^(embed_out|proj_out|output_projection|vocab_projector|decoder|(cls\.predictions|lm_head)\.decoder)\.weight$`)
	isHeadBias  = lazy.Matcher(`^(lm_head|vocab_projector|decoder|cls\.predictions)(\.decoder)?\.bias$|^final_logits_bias$`)
)

// setInConfig sets a key of the language model, which a composite config may have in two places.
func (g *merger) setInConfig(key string, value any) {
	text := g.config.Object("text_config")
	if text != nil {
		text.Set(key, value)
		g.config.Set("text_config", text)
	}
	if g.config != nil && (text == nil || key == tiedKey || g.config.Has(key)) {
		g.config.Set(key, value)
	}
	g.isConfigChanged = g.config != nil
}

// mayResize reports whether two shapes of a tensor differ only in the number of tokens.
func mayResize(name string, old, resized tensor.Shape) bool {
	return (isEmbedding(name) || isHead(name) || isHeadBias(name)) && len(old) > 0 && len(resized) > 0 && slices.Equal(old[1:], resized[1:])
}

// resize has config.json follow a new size of the vocabulary, which all tables must then have.
func (g *merger) resize() (isResized bool, _ error) {
	var before, after int64
	var example string
	for _, t := range g.Header.Tensors {
		if old := g.target(t.Name); old != nil && mayResize(t.Name, old.Shape, t.Shape) && old.Shape[0] != t.Shape[0] {
			before, after, example = old.Shape[0], t.Shape[0], t.Name
		}
	}
	if example == "" {
		return false, nil
	}
	isHeadless := slices.Contains(headlessTasks, g.settings.task)
	for _, t := range g.Header.Tensors {
		old := cmp.Or(g.target(t.Name), &t)
		if (isEmbedding(t.Name) || !isHeadless && (isHead(t.Name) || isHeadBias(t.Name))) && slices.Contains(old.Shape, before) && !slices.Contains(t.Shape, after) {
			return false, fault.Misuse("it gives %.200q %d tokens, and leaves %.200q at %v; is %s its base?", example, after, t.Name, t.Shape, g.model.Source())
		}
	}
	g.setInConfig("vocab_size", after)
	return true, nil
}
