package arch

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// A GGUFSlot is a tensor that llama.cpp looks for.
type GGUFSlot struct {
	GGUFTensor
	// Shape is the one in the GGUF.
	Shape tensor.Shape
	// IsOptional says that the keys do not tell whether the model has it.
	IsOptional bool
}

// Slots yields the tensors of a model with these keys and that many tokens: first those outside the layers, and
// then each layer's.
func (f *GGUFFamily) Slots(keys GGUFKeys, vocabulary int64) iter.Seq[GGUFSlot] {
	return func(yield func(GGUFSlot) bool) {
		for layer := int64(-1); layer < keys.Layers(); layer++ {
			sizes := layerSizes{GGUFKeys: keys, layer: layer, vocabulary: vocabulary}
			for _, stem := range slices.Sorted(maps.Keys(f.modules(layer))) {
				for _, slot := range f.slotsOf(sizes, stem) {
					if !yield(slot) {
						return
					}
				}
			}
		}
	}
}

// slotsOf returns a module's weight and bias, or nothing if the layer lacks the module.
func (f *GGUFFamily) slotsOf(sizes layerSizes, stem string) []GGUFSlot {
	module, shape := f.modules(sizes.layer)[stem], sizes.shape(stem)
	if shape == nil || !sizes.has(stem) {
		return nil
	}
	if module.IsBare {
		return []GGUFSlot{{GGUFTensor: f.tensor(sizes.layer, stem, ""), Shape: shape}}
	}
	weight := GGUFSlot{
		GGUFTensor: f.tensor(sizes.layer, stem, ".weight"), Shape: shape, IsOptional: sizes.mayLack(stem),
	}
	if module.Bias == "" {
		return []GGUFSlot{weight}
	}
	return []GGUFSlot{weight, {GGUFTensor: f.tensor(sizes.layer, stem, ".bias"), Shape: shape[:1], IsOptional: true}}
}

// layerSizes are those of one layer or, for -1, of what lies outside the layers.
type layerSizes struct {
	GGUFKeys
	layer, vocabulary int64
}

// has reports whether the layer is of the kind that has a module.
func (s layerSizes) has(stem string) bool {
	switch {
	case stem == "attn_qkv":
		return s.IsLinear(s.layer) || s.Size("ssm.state_size") == 0
	case strings.HasPrefix(stem, "per_layer_"), stem == "inp_gate", stem == "proj", stem == "post_norm":
		return s.Size("embedding_length_per_layer_input") > 0
	case strings.HasSuffix(stem, "_norm_1"), strings.HasSuffix(stem, "_norm_2"),
		strings.HasPrefix(stem, "ffn_gate_inp"), strings.Contains(stem, "_exps"):
		return s.Size("expert_count") > 0
	}
	return true
}

// mayLack reports whether a weight is optional. A tied head is not stored. Gemma 4's last layers may reuse the keys
// and values of earlier ones, and its full attention may take the keys for values.
func (s layerSizes) mayLack(stem string) bool {
	reuses := s.layer >= s.Layers()-s.Size("attention.shared_kv_layers")
	switch stem {
	case "attn_k", "attn_k_norm":
		return reuses
	case "attn_v":
		return reuses || s.Architecture == "gemma4" && !s.HasWindow(s.layer)
	}
	return stem == "output"
}

// shape returns that of a module's weight or of a bare parameter. It is nil for the other kind of attention,
// and for the separate experts of an early GGUF.
func (s layerSizes) shape(stem string) tensor.Shape {
	hidden, perLayer := s.Size("embedding_length"), s.Size("embedding_length_per_layer_input")
	switch stem {
	case "token_embd", "output":
		return tensor.Shape{s.vocabulary, hidden}
	case "position_embd":
		return tensor.Shape{s.Size("context_length"), hidden}
	case "per_layer_token_embd":
		return tensor.Shape{s.vocabulary, s.Layers() * perLayer}
	case "per_layer_model_proj":
		return tensor.Shape{s.Layers() * perLayer, hidden}
	case "per_layer_proj_norm":
		return tensor.Shape{perLayer}
	case "inp_gate":
		return tensor.Shape{perLayer, hidden}
	case "proj":
		return tensor.Shape{hidden, perLayer}
	case "layer_output_scale.weight":
		return tensor.Shape{1}
	case "output_norm", "attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm", "post_norm",
		"pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2", "ffn_gate_inp.scale":
		return tensor.Shape{hidden}
	}
	switch {
	case strings.HasPrefix(stem, "ffn_"):
		return s.feedForwardShape(stem, hidden)
	case s.IsLinear(s.layer):
		return s.linearAttentionShape(stem, hidden)
	}
	return s.attentionShape(stem, hidden)
}

func (s layerSizes) attentionShape(stem string, hidden int64) tensor.Shape {
	heads, headSize := s.SizeAt("attention.head_count", s.layer), s.HeadSize(s.layer)
	queries, keys := heads*headSize, s.KeyHeads(s.layer)*headSize
	switch stem {
	case "attn_q":
		if s.Size("ssm.state_size") > 0 { // Qwen3.5 has a gate after each query
			queries *= 2
		}
		return tensor.Shape{queries, hidden}
	case "attn_k", "attn_v":
		return tensor.Shape{keys, hidden}
	case "attn_qkv":
		return tensor.Shape{queries + 2*keys, hidden}
	case "attn_output":
		return tensor.Shape{hidden, queries}
	case "attn_q_norm", "attn_k_norm":
		return tensor.Shape{headSize}
	case "attn_sinks.weight":
		return tensor.Shape{heads}
	}
	return nil
}

func (s layerSizes) linearAttentionShape(stem string, hidden int64) tensor.Shape {
	headSize, heads := s.Size("ssm.state_size"), s.Size("ssm.time_step_rank")
	channels := (2*s.Size("ssm.group_count") + heads) * headSize
	switch stem {
	case "attn_qkv":
		return tensor.Shape{channels, hidden}
	case "attn_gate":
		return tensor.Shape{heads * headSize, hidden}
	case "ssm_alpha", "ssm_beta":
		return tensor.Shape{heads, hidden}
	case "ssm_conv1d":
		return tensor.Shape{channels, s.Size("ssm.conv_kernel")}
	case "ssm_a", "ssm_dt.bias":
		return tensor.Shape{heads}
	case "ssm_norm":
		return tensor.Shape{headSize}
	case "ssm_out":
		return tensor.Shape{hidden, heads * headSize}
	}
	return nil
}

func (s layerSizes) feedForwardShape(stem string, hidden int64) tensor.Shape {
	width := s.SizeAt("feed_forward_length", s.layer)
	experts, expertWidth := s.Size("expert_count"), cmp.Or(s.Size("expert_feed_forward_length"), width)
	sharedWidth := cmp.Or(s.Size("expert_shared_feed_forward_length"), width)
	switch strings.TrimSuffix(stem, ".weight") {
	case "ffn_gate", "ffn_up":
		if s.Architecture == "phi3" { // gate and up are one matrix
			width *= 2
		}
		return tensor.Shape{width, hidden}
	case "ffn_down":
		return tensor.Shape{hidden, width}
	case "ffn_gate_inp":
		return tensor.Shape{experts, hidden}
	case "ffn_gate_exps", "ffn_up_exps":
		return tensor.Shape{experts, expertWidth, hidden}
	case "ffn_gate_up_exps":
		return tensor.Shape{experts, 2 * expertWidth, hidden}
	case "ffn_down_exps":
		return tensor.Shape{experts, hidden, expertWidth}
	case "ffn_gate_exps.bias", "ffn_up_exps.bias":
		return tensor.Shape{experts, expertWidth}
	case "ffn_down_exps.bias":
		return tensor.Shape{experts, hidden}
	case "ffn_down_exps.scale":
		return tensor.Shape{experts}
	case "ffn_gate_inp_shexp":
		return tensor.Shape{1, hidden}
	case "ffn_gate_shexp", "ffn_up_shexp":
		return tensor.Shape{sharedWidth, hidden}
	case "ffn_down_shexp":
		return tensor.Shape{hidden, sharedWidth}
	}
	return nil
}
