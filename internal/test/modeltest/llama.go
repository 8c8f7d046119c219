package modeltest

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
)

// A Llama is a checkpoint with random weights, a config and a tokenizer, which a test may change before it is written.
type Llama struct {
	Config map[string]any
	Shapes map[string]tensor.Shape
}

// TinyLlama has a hidden size of 256, 4 query heads and 2 key heads of 8, and a tied head.
func TinyLlama(layers int) *Llama {
	const hidden, vocabulary = 256, 260
	c := &Llama{
		Config: map[string]any{
			"model_type": "llama", "vocab_size": vocabulary, "hidden_size": hidden, "intermediate_size": 32,
			"num_hidden_layers": layers, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8,
			"tie_word_embeddings": true,
		},
		Shapes: map[string]tensor.Shape{
			"model.embed_tokens.weight": {vocabulary, hidden}, "model.norm.weight": {hidden},
		},
	}
	for layer := range layers {
		for module, shape := range map[string]tensor.Shape{
			"input_layernorm": {hidden}, "post_attention_layernorm": {hidden},
			"self_attn.q_proj": {32, hidden}, "self_attn.k_proj": {16, hidden}, "self_attn.v_proj": {16, hidden},
			"self_attn.o_proj": {hidden, 32},
			"mlp.gate_proj":    {32, hidden}, "mlp.up_proj": {32, hidden}, "mlp.down_proj": {hidden, 32},
		} {
			c.Shapes[fmt.Sprintf("model.layers.%d.%s.weight", layer, module)] = shape
		}
	}
	return c
}

// With adds the members of a JSON object to the config.
func (c *Llama) With(members string) *Llama {
	if err := json.Unmarshal([]byte("{"+members+"}"), &c.Config); err != nil {
		panic(err)
	}
	return c
}

// Add adds a tensor.
func (c *Llama) Add(name string, shape ...int64) *Llama {
	c.Shapes[name] = shape
	return c
}

// Drop removes the tensors that have part in their names.
func (c *Llama) Drop(part string) *Llama {
	maps.DeleteFunc(c.Shapes, func(name string, _ tensor.Shape) bool { return strings.Contains(name, part) })
	return c
}

// byteTokenizer has GPT-2's character for each byte, and one merge.
func byteTokenizer() map[string]any {
	tokens, spare := map[string]int{"ab": 256}, rune(256)
	for b := range rune(256) {
		character := b
		if b <= ' ' || b >= 127 && b <= 160 || b == 173 {
			character = spare
			spare++
		}
		tokens[string(character)] = int(b)
	}
	return map[string]any{
		"pre_tokenizer": map[string]any{"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
		"decoder":       map[string]any{"type": "ByteLevel"},
		"model":         map[string]any{"type": "BPE", "vocab": tokens, "merges": []string{"a b"}},
	}
}

// Write returns a temporary folder that holds the checkpoint.
func (c *Llama) Write(t *testing.T) string {
	config, _ := json.Marshal(c.Config)
	tokenizer, _ := json.Marshal(byteTokenizer())
	return Files{
		"config.json": config, "tokenizer.json": tokenizer, "model.safetensors": RandomFloats(c.Shapes),
	}.Write(t)
}
