package hfnames_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// A file is a GGUF of one layer, with 4 query heads and 2 key heads of 8, and 32 hidden.
type file struct {
	keys    map[string]any // "." stands for the architecture's name
	tensors map[string]stored
	config  string // what lies beside it
}

type stored struct {
	kind  uint32
	shape tensor.Shape
	data  []byte
}

func put(to []byte, values ...any) []byte {
	for _, value := range values {
		if text, isText := value.(string); isText {
			to = append(put(to, uint64(len(text))), text...)
		} else {
			to, _ = binary.Append(to, binary.LittleEndian, value)
		}
	}
	return to
}

// counting holds 0, 1, 2 and so on.
func counting(shape ...int64) stored {
	count, _ := tensor.Shape(shape).Elements()
	s := stored{shape: shape}
	for i := range count {
		s.data = put(s.data, float32(i))
	}
	return s
}

// q8 has blocks of a scale and 32 codes. The scale is 1 + 1/1024, which bfloat16 cannot hold.
func q8(shape ...int64) stored {
	count, _ := tensor.Shape(shape).Elements()
	s := stored{kind: 8, shape: shape}
	for codes := range slices.Chunk(fixture.Random(1, int(count)), 32) {
		s.data = put(s.data, uint16(0x3c01), codes)
	}
	return s
}

func tiny(architecture string) *file {
	f := &file{keys: map[string]any{
		"general.architecture": architecture, ".block_count": 1, ".context_length": 64, ".embedding_length": 32,
		".attention.head_count": 4, ".attention.head_count_kv": 2, ".attention.layer_norm_rms_epsilon": 1e-5,
		".rope.freq_base": 5e5,
	}, tensors: map[string]stored{"token_embd.weight": counting(10, 32), "output_norm.weight": counting(32)}}
	add := func(stems string, shape ...int64) {
		for stem := range strings.FieldsSeq(stems) {
			f.tensors["blk.0."+stem+".weight"] = counting(shape...)
		}
	}
	add("attn_norm ffn_norm", 32)
	add("attn_output", 32, 32)
	if architecture == "phi3" || architecture == "gpt2" {
		add("attn_qkv", 64, 32)
		add("ffn_up", 12, 32)
	} else {
		add("attn_q", 32, 32)
		add("attn_k attn_v", 16, 32)
		add("ffn_gate ffn_up", 6, 32)
	}
	add("ffn_down", 32, 6)
	if strings.HasPrefix(architecture, "gemma") {
		add("post_attention_norm post_ffw_norm", 32)
	}
	if architecture == "gemma3" || strings.HasPrefix(architecture, "qwen3") {
		add("attn_q_norm attn_k_norm", 8)
	}
	return f
}

func withExperts(architecture string) *file {
	f := tiny(architecture).set(".expert_count", 3, ".expert_used_count", 2).add("blk.0.ffn_gate_inp.weight",
		counting(3, 32))
	for _, stem := range []string{"blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down"} {
		f.add(stem+"_exps.weight",
			counting(append([]int64{3}, f.tensors[stem+".weight"].shape...)...)).drop(stem + ".weight")
	}
	return f
}

// set takes keys and values in turn. A nil removes its key.
func (f *file) set(pairs ...any) *file {
	for pair := range slices.Chunk(pairs, 2) {
		f.keys[pair[0].(string)] = pair[1]
		if pair[1] == nil {
			delete(f.keys, pair[0].(string))
		}
	}
	return f
}

func (f *file) add(name string, s stored) *file { f.tensors[name] = s; return f }
func (f *file) drop(name string) *file          { delete(f.tensors, name); return f }
func (f *file) beside(config string) *file      { f.config = config; return f }

func (f *file) bytes() []byte {
	pad := func(b []byte) []byte { return append(b, make([]byte, -len(b)&31)...) }
	header := put([]byte("GGUF"), uint32(3), uint64(len(f.tensors)), uint64(len(f.keys)))
	for key, value := range f.keys {
		if key[0] == '.' {
			key = f.keys["general.architecture"].(string) + key
		}
		switch value := value.(type) {
		case int:
			header = put(header, key, uint32(4), uint32(value))
		case float64:
			header = put(header, key, uint32(6), float32(value))
		case bool:
			header = put(header, key, uint32(7), value)
		case []bool:
			header = put(header, key, uint32(9), uint32(7), uint64(len(value)), value)
		default:
			header = put(header, key, uint32(8), value)
		}
	}
	var data []byte
	for _, name := range slices.Sorted(maps.Keys(f.tensors)) {
		s := f.tensors[name]
		header = put(header, name, uint32(len(s.shape)))
		for _, side := range slices.Backward(s.shape) {
			header = put(header, side)
		}
		header, data = put(header, s.kind, uint64(len(data))), pad(append(data, s.data...))
	}
	return append(pad(header), data...)
}

func (f *file) open(t *testing.T, flags ...string) (*model.Model, error) {
	t.Helper()
	files := modeltest.Files{"model.gguf": f.bytes()}
	if f.config != "" {
		files["config.json"] = []byte(f.config)
	}
	r, err := recipe.Parse(append(flags, "--hf-names"))
	if err != nil {
		t.Fatal(err)
	}
	m, err := r.Open(t.Context(), files.Write(t)+"/model.gguf", load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func (f *file) mustOpen(t *testing.T, flags ...string) *model.Model {
	t.Helper()
	m, err := f.open(t, flags...)
	if err != nil {
		t.Fatal(err)
	}
	return m
}
