package hfnames

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/arch"
	"tensorfs/internal/model/config"
)

// A draft is a config.json that is being made from a GGUF's metadata and shapes.
// Once keys.err is set, its values mean nothing.
type draft struct {
	*gguf
	*keys
	*config.Object
	sizes   []string // the config's keys that the tensors' shapes depend on
	stated  []string // those whose values the metadata gives
	assumed []string // those whose values llama.cpp fixes in its code
	// alsoAssumed describes the other assumptions, for the note.
	alsoAssumed []string
	// incomplete says which setting cannot be recovered. The keys that the draft has are still right.
	incomplete error

	ropeType                       string // "" if it is not scaled
	depth, hidden, heads, headSize int64
	// attentionLayer starts the names in the first layer that has attention heads, such as "blk.0.".
	attentionLayer string
	// classRope has the parameters that the class needs in its rope, whatever the scaling.
	classRope *config.Object

	ctx context.Context
}

func (g *gguf) draft(ctx context.Context) *draft {
	d := &draft{gguf: g, keys: g.keys(), Object: new(config.Object), classRope: new(config.Object), ctx: ctx}
	d.Set("architectures", []string{g.family.Class})
	d.Set("model_type", g.family.ModelType)
	d.depth = d.integer("block_count", required)
	d.hidden = d.dimension("token_embd", 1)
	if g.hasLinearAttention() {
		d.depth -= d.integer("nextn_predict_layers", 0)
	}
	var layer int64
	for layer < d.depth-1 && g.ggufKeys().IsLinear(layer) {
		layer++
	}
	d.attentionLayer = fmt.Sprint("blk.", layer, ".")
	if g.family.Name == "gemma4" {
		d.adaptGemma4Keys()
	}
	d.heads, _ = d.headCounts()
	d.adaptOllamaKeys()
	d.headSize = d.dimension(d.attentionLayer+"attn_output", 1) / d.heads
	d.expect("embedding_length", float64(d.hidden))
	d.expect("attention.key_length", float64(d.headSize))
	d.expect("attention.value_length", float64(d.headSize))
	if d.headSize*d.heads != d.dimension(d.attentionLayer+"attn_output", 1) {
		d.failf("%sattn_output.weight does not have the shape for %d heads", d.attentionLayer, d.heads)
		d.headSize = 1
	}
	d.findRopeTables()
	d.setSize("vocab_size", d.dimension("token_embd", 0))
	settingsByModelType[g.family.ModelType](d)
	d.biases()
	_, hasHead := g.Find("output.weight")
	d.setSize("tie_word_embeddings", !hasHead)
	d.tokenIDs()
	d.SetDType(g.dtype())

	d.expect("attention.causal", 1)
	d.expect("expert_count", float64(d.experts()))
	// The shapes give the first two. The others do not affect the logits, or were read if they do.
	d.ignore("vocab_size", "feed_forward_length", "tensor_data_layout", "pooling_type", "expert_used_count")
	for _, key := range slices.Sorted(maps.Keys(d.unread)) {
		d.incompletef("the key %.100q is not understood, and may change the output", d.prefix+key)
	}
	return d
}

// dimension returns the rows (axis 0) or columns (axis 1) of a module's weight, which is a matrix or a stack of them.
func (d *draft) dimension(stem string, axis int) int64 {
	t, found := d.Find(stem + ".weight")
	if !found || len(t.Shape) < 2 || slices.Contains(t.Shape, 0) {
		d.failf("%s.weight is not a matrix", stem)
		return 1
	}
	return t.Shape[len(t.Shape)-2+axis]
}

func (d *draft) experts() (count int64) {
	if _, hasRouter := d.Find("blk.0.ffn_gate_inp.weight"); hasRouter {
		return d.dimension("blk.0.ffn_gate_inp", 0)
	}
	return 0
}

// innerSize returns the width of the MLP or of an expert, from the shapes.
// The metadata can be wrong: for GPT-2 it always says four times the hidden size.
func (d *draft) innerSize() int64 {
	for _, stem := range []string{"blk.0.ffn_down_exps", "blk.0.ffn_down.0"} {
		if _, found := d.Find(stem + ".weight"); found {
			return d.dimension(stem, 1)
		}
	}
	return d.dimension("blk.0.ffn_down", 1)
}

func (d *draft) setSize(key string, value any) {
	d.Set(key, value)
	d.sizes = append(d.sizes, key)
}

func (d *draft) setStated(key string, value any) {
	d.Set(key, value)
	d.stated = append(d.stated, key)
}

func (d *draft) setAssumed(key string, value any) {
	d.Set(key, value)
	d.assumed = append(d.assumed, key)
}

func (d *draft) incompletef(format string, args ...any) {
	d.incomplete = cmp.Or(d.incomplete, fmt.Errorf(format, args...))
}

func (d *draft) assumptions() (all []string) {
	for _, key := range d.assumed {
		all = append(all, key+"="+d.Text(key))
	}
	return append(all, d.alsoAssumed...)
}

// float keeps the point in a whole number, as transformers refuses an int where it wants a float.
func float(n float64) json.Number {
	if n == math.Trunc(n) {
		return json.Number(strconv.FormatFloat(n, 'f', 1, 64))
	}
	return json.Number(strconv.FormatFloat(n, 'g', -1, 64))
}

// biases sets the keys that give modules a bias.
func (d *draft) biases() {
	for _, key := range []string{"attention_bias", "mlp_bias"} {
		if d.hasBias(key) {
			d.setSize(key, true)
		}
	}
}

func (g *gguf) hasBias(key string) bool {
	return slices.ContainsFunc(g.Header().Tensors, func(t tensor.Tensor) bool {
		if !strings.HasSuffix(t.Name, ".bias") {
			return false
		}
		original, _ := g.family.FromGGUF(t.Name)
		return original.Module.Bias == key
	})
}

// tokenIDs sets the ids of the special tokens. They are null where the GGUF has none, since a class's default is
// another tokenizer's.
func (d *draft) tokenIDs() {
	set := func(key string, tokens ...string) {
		var ids []int64
		for _, token := range tokens {
			id, found := numberOf(d.Header().Metadata["tokenizer.ggml."+token+"_token_id"])
			if found && id >= 0 && id < float64(d.dimension("token_embd", 0)) && !slices.Contains(ids, int64(id)) {
				ids = append(ids, int64(id))
			}
		}
		if len(ids) == 1 {
			d.Set(key, ids[0])
		} else {
			d.Set(key, ids)
		}
	}
	set("bos_token_id", "bos")
	set("eos_token_id", "eos", "eot", "eom")
	set("pad_token_id", "padding")
}

// dtype is a type that holds the matrices as the view shows them, where blocks are float32.
func (g *gguf) dtype() tensor.DType {
	types := map[tensor.DType]bool{}
	for _, t := range g.Header().Tensors {
		// The converter widens vectors, routers and positions, whatever type it is asked for.
		if !arch.IsGGUFVector(t.Name, t.Shape) && !g.isVision(t.Name) {
			types[t.DType] = true
		}
	}
	overflowsFloat16 := strings.HasPrefix(g.family.Name, "gemma") // in its activations
	switch {
	case len(types) == 1 && types[tensor.BFloat16]:
		return tensor.BFloat16
	case len(types) == 1 && types[tensor.Float16] && !overflowsFloat16:
		return tensor.Float16
	}
	return tensor.Float32
}
