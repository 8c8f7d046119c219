package hfnames

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// Ollama's converter writes some keys under names of its own, leaves out values that its engine fixes,
// and keeps Gemma 3's vision tower in the same file.

// isVision reports whether a tensor belongs to the vision tower or its projector.
func (g *gguf) isVision(name string) bool {
	return g.family.Name == "gemma3" && (strings.HasPrefix(name, "v.") || strings.HasPrefix(name, "mm."))
}

// ollamaKeys has llama.cpp's name for each key that Ollama names otherwise.
var ollamaKeys = map[string]string{
	"rope.local.freq_base":  "rope.freq_base_swa",
	"rope.global.freq_base": "rope.freq_base",
	"attention.head_dim":    "attention.key_length",
}

// adaptOllamaKeys rewrites the draft's keys as llama.cpp's converter would have written them.
func (d *draft) adaptOllamaKeys() {
	isGemma := d.family.Name == "gemma3" && d.isOllamasGemma()
	// Ollama writes the hidden size over the heads there, even if the heads have another size.
	const rotated = "rope.dimension_count"
	if count, _ := numberOf(d.values[rotated]); d.has("attention.head_dim") && count == float64(d.hidden/d.heads) {
		d.remove(rotated)
	}
	for own, usual := range ollamaKeys {
		switch {
		case !d.has(own):
		case d.has(usual):
			d.expect(own, d.number(usual, required))
		default:
			d.values[usual] = d.values[own]
			d.remove(own)
		}
	}
	if isGemma {
		d.assumeOllamasGemma()
	}
}

func (d *draft) isOllamasGemma() bool {
	hasVision := slices.ContainsFunc(d.Header().Tensors, func(t tensor.Tensor) bool { return d.isVision(t.Name) })
	return hasVision || slices.ContainsFunc([]string{
		"mm.tokens_per_image", "rope.local.freq_base", "rope.global.freq_base",
	}, d.has)
}

// assumeOllamasGemma supplies the values that Ollama runs Gemma 3 with where the file lacks them.
func (d *draft) assumeOllamasGemma() {
	for key := range d.values {
		if strings.HasPrefix(key, "vision.") || strings.HasPrefix(key, "mm.") {
			d.ignore(key)
		}
	}
	supply := func(key string, value float64, assumption string) {
		if !d.has(key) {
			d.values[key] = value
			d.alsoAssumed = append(d.alsoAssumed, assumption)
		}
	}
	supply("attention.layer_norm_rms_epsilon", 1e-6, "rms_norm_eps=1e-06")
	supply("rope.freq_base", 1e6, "rope_theta=1000000.0")
	const scaledContext = 131072 // of the 4B, 12B and 27B models; the smaller ones have no scaling
	if d.integer("context_length", required) >= scaledContext && !d.has("rope.scaling.type") {
		supply("rope.scaling.factor", 8, "linear rope scaling by 8")
	}
}
