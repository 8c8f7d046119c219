package lora

import (
	"cmp"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// setInConfig sets a key of the language model, which a composite config may have in two places.
func (g *merger) setInConfig(key string, value any) {
	if g.config == nil {
		return
	}
	text := g.config.Object("text_config")
	if text != nil {
		text.Set(key, value)
		g.config.Set("text_config", text)
	}
	if text == nil || key == tiedKey || g.config.Has(key) {
		g.config.Set(key, value)
	}
	g.isConfigChanged = true
}

func (g *merger) isOfHead(name string) bool { return g.tables.isHead(name) || isHeadBias(name) }

// mayResize reports whether two shapes of a tensor differ only in the number of tokens.
func (g *merger) mayResize(name string, old, resized tensor.Shape) bool {
	hasRowPerToken := g.tables.isEmbedding(name) || g.isOfHead(name)
	return hasRowPerToken && len(old) > 0 && len(resized) > 0 && slices.Equal(old[1:], resized[1:])
}

// resize writes a new size of the vocabulary into config.json, and fails unless all tables have that size.
func (g *merger) resize() (isResized bool, _ error) {
	var before, after int64
	var example string
	for _, t := range g.Header.Tensors {
		if _, isChanged := g.changes[t.Name]; !isChanged {
			continue
		}
		old := g.target(t.Name)
		if old != nil && g.mayResize(t.Name, old.Shape, t.Shape) && old.Shape[0] != t.Shape[0] {
			before, after = old.Shape[0], t.Shape[0]
			example = t.Name
		}
	}
	if example == "" {
		return false, nil
	}
	for _, t := range g.Header.Tensors {
		old := cmp.Or(g.target(t.Name), &t)
		mustFollow := g.tables.isEmbedding(t.Name) || !g.settings.isHeadless() && g.isOfHead(t.Name)
		if mustFollow && slices.Contains(old.Shape, before) && !slices.Contains(t.Shape, after) {
			return false, fault.Misuse("it gives %.200q %d tokens, and leaves %.200q at %v; is %s its base?",
				example, after, t.Name, t.Shape, g.model.Source())
		}
	}
	g.setInConfig("vocab_size", after)
	return true, nil
}
