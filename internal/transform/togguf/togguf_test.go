package togguf_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/convert"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// scripts/real_models/shipping_families.py compares every family with llama.cpp. These tests need no other program.

const hidden = 256 // of the tiny Llama

var llama = modeltest.TinyLlama

func open(t *testing.T, source string, flags ...string) (*model.Model, error) {
	r, err := recipe.Parse(flags)
	if err != nil {
		t.Fatal(err)
	}
	r.IsForGGUF = true
	m, err := r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

// written converts a source, and opens the file.
func written(t *testing.T, source string, flags ...string) *model.Model {
	t.Helper()
	m, err := open(t, source, flags...)
	if err != nil {
		t.Fatal(err)
	}
	out := t.TempDir() + "/out.gguf"
	if _, err := convert.Run(t.Context(), m, convert.Options{Out: out, IsGGUF: true}); err != nil {
		t.Fatal(err)
	}
	stored := modeltest.MustOpen(t, out)
	if !reflect.DeepEqual(m.Header().Metadata, stored.Header().Metadata) {
		t.Error("the model shows other keys than its file has")
	}
	return stored
}

func find(t *testing.T, m *model.Model, name string) *tensor.Tensor {
	t.Helper()
	found, isThere := m.Find(name)
	if !isThere {
		t.Fatalf("%s is missing", name)
	}
	return found
}

func floats(t *testing.T, m *model.Model, name string) []float32 {
	t.Helper()
	data, err := m.Store().ReadAll(t.Context(), values.Float32(find(t, m, name)), 1<<20)
	all := make([]float32, len(data)/4)
	if err == nil {
		_, err = binary.Decode(data, binary.LittleEndian, all)
	}
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// paired puts the rows of each head of 8 in llama.cpp's order.
func paired(matrix []float32) (reordered []float32) {
	for head := range slices.Chunk(matrix, 8*hidden) {
		for _, row := range []int{0, 4, 1, 5, 2, 6, 3, 7} {
			reordered = append(reordered, head[row*hidden:][:hidden]...)
		}
	}
	return reordered
}

func TestALlamaGetsItsKeysAndRows(t *testing.T) {
	source := llama(1).With(`"rope_theta": 100, "rope_scaling": {"rope_type": "llama3", "factor": 8,
		"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 40}`).Write(t)
	original, m := modeltest.MustOpen(t, source), written(t, source)
	for key, want := range map[string]any{
		"general.architecture": "llama", "general.file_type": uint32(0), "llama.attention.key_length": uint32(8),
		"llama.context_length": uint32(2048), "llama.attention.layer_norm_rms_epsilon": float32(1e-6),
		"llama.rope.freq_base": float32(100), "tokenizer.ggml.pre": "gpt-2",
	} {
		if got := m.Header().Metadata[key]; got != want {
			t.Errorf("%s is %#v, want %#v", key, got, want)
		}
	}
	want := paired(floats(t, original, "model.layers.0.self_attn.k_proj.weight"))
	if !slices.Equal(floats(t, m, "blk.0.attn_k.weight"), want) {
		t.Error("the rows of k are not paired")
	}
	// The four wavelengths fit 6.37, 2.01, 0.64 and 0.20 times into the context.
	blend := (40/(2*math.Pi*math.Sqrt(10)) - 1) / 3
	divisors := []float32{1, float32(1 / ((1-blend)/8 + blend)), 8, 8}
	if got := floats(t, m, "rope_freqs.weight"); !slices.Equal(got, divisors) {
		t.Errorf("rope_freqs is %v, want %v", got, divisors)
	}
	if _, found := m.Find("output.weight"); found {
		t.Error("a tied head is stored")
	}
}

func TestVectorsStayFloat32UnderDType(t *testing.T) {
	source := llama(1).Write(t)
	want := floats(t, modeltest.MustOpen(t, source), "model.norm.weight")
	for _, from := range []string{source, written(t, source).Source()} {
		m := written(t, from, "--dtype=bfloat16")
		if got := find(t, m, "blk.0.attn_q.weight").DType; got != tensor.BFloat16 {
			t.Errorf("a matrix is %s", got)
		}
		isWide := find(t, m, "output_norm.weight").DType == tensor.Float32
		if !isWide || !slices.Equal(floats(t, m, "output_norm.weight"), want) {
			t.Error("a norm has been rounded")
		}
	}
}

func TestTensorsGetTheTypesOfLlamaQuantize(t *testing.T) {
	m := written(t, llama(8).Write(t), "--quantize=Q4_K_M", "--set=general.name=mine", "--unset=general.type")
	var valueTypes, downTypes string
	for layer := range 8 {
		valueTypes += " " + string(find(t, m, fmt.Sprintf("blk.%d.attn_v.weight", layer)).DType)
		downTypes += " " + string(find(t, m, fmt.Sprintf("blk.%d.ffn_down.weight", layer)).DType)
	}
	if valueTypes != " q6_k q4_k q4_k q6_k q4_k q4_k q6_k q6_k" ||
		downTypes != " q8_0 q5_0 q5_0 q8_0 q5_0 q5_0 q8_0 q8_0" {
		t.Errorf("got%s and%s", valueTypes, downTypes)
	}
	if got := find(t, m, "token_embd.weight").DType; got != "q6_k" {
		t.Errorf("a tied embedding is %s", got)
	}
	keys := m.Header().Metadata
	if keys["general.file_type"] != uint32(15) || keys["general.name"] != "mine" || keys["general.type"] != nil {
		t.Errorf("got %v, %v and %v", keys["general.file_type"], keys["general.name"], keys["general.type"])
	}
	if _, err := open(t, m.Source(), "--quantize=q8_0", "--unset=absent"); !errors.Is(err, fault.ErrMisuse) {
		t.Errorf("removing a missing key: %v", err)
	}
}

func TestANaNInANormFailsQuantising(t *testing.T) {
	c := llama(1)
	source, weights := c.Write(t), modeltest.RandomFloats(c.Shapes)
	binary.LittleEndian.PutUint32(weights[len(weights)-4:], 0x7FC00000) // in the last tensor by name
	fixture.Write(t, weights, source, "model.safetensors")
	m, err := open(t, source, "--quantize=q8_0")
	if err == nil {
		_, err = convert.Run(t.Context(), m, convert.Options{Out: t.TempDir() + "/out.gguf", IsGGUF: true})
	}
	if err == nil || !strings.Contains(err.Error(), "output_norm.weight") || !strings.Contains(err.Error(), "NaN") {
		t.Errorf("got %v", err)
	}
}

func TestAGGUFWithAnAdapterIsAGGUFAgain(t *testing.T) {
	source := llama(1).With(`"rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
		"high_freq_factor": 4}`).Write(t)
	const module = "base_model.model.model.layers.0.self_attn.q_proj"
	adapter := "--lora=" + modeltest.Files{
		"adapter_config.json": []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 4}`),
		"adapter_model.safetensors": modeltest.RandomFloats(map[string]tensor.Shape{
			module + ".lora_A.weight": {2, hidden}, module + ".lora_B.weight": {32, 2},
		}),
	}.Write(t)
	base, want := written(t, source), written(t, source, adapter)
	if slices.Equal(floats(t, base, "blk.0.attn_q.weight"), floats(t, want, "blk.0.attn_q.weight")) {
		t.Fatal("the adapter changes nothing")
	}
	for _, flags := range [][]string{{adapter}, {adapter, "--hf-names"}} {
		got := written(t, base.Source(), flags...)
		if !bytes.Equal(contents(t, got.Source()), contents(t, want.Source())) {
			t.Errorf("%q: the file is not the one that the checkpoint gives", flags)
		}
	}
}

func TestAGGUFWithOtherNamesTakesAnAdapterUnderThose(t *testing.T) {
	weight := fixture.GGUFTensor{Name: "proj.weight", Shape: []int64{2, 2}, Data: make([]byte, 16)}
	file := fixture.GGUF(map[string]any{"general.architecture": "flux"}, weight)
	source := fixture.Write(t, file, t.TempDir(), "m.gguf")
	adapter := modeltest.Files{
		"adapter_config.json": []byte(`{"peft_type": "LORA", "r": 1, "lora_alpha": 1}`),
		"adapter_model.safetensors": modeltest.RandomFloats(map[string]tensor.Shape{
			"base_model.model.proj.lora_A.weight": {1, 2}, "base_model.model.proj.lora_B.weight": {2, 1},
		}),
	}.Write(t)
	if got := floats(t, written(t, source, "--lora="+adapter), "proj.weight"); slices.Contains(got, 0) {
		t.Errorf("got %v", got)
	}
}

func TestExpertsMayBeApartOrStacked(t *testing.T) {
	mixtral := func() *modeltest.Llama {
		return llama(1).With(`"model_type": "mixtral", "num_local_experts": 2`).Drop("mlp.")
	}
	apart := mixtral().Add("model.layers.0.block_sparse_moe.gate.weight", 2, hidden)
	for _, expert := range []string{"0", "1"} {
		prefix := "model.layers.0.block_sparse_moe.experts." + expert
		apart.Add(prefix+".w1.weight", 32, hidden).Add(prefix+".w3.weight", 32, hidden)
		apart.Add(prefix+".w2.weight", hidden, 32)
	}
	source := apart.Write(t)
	original := modeltest.MustOpen(t, source)
	want := slices.Concat(floats(t, original, "model.layers.0.block_sparse_moe.experts.0.w3.weight"),
		floats(t, original, "model.layers.0.block_sparse_moe.experts.1.w3.weight"))
	if !slices.Equal(floats(t, written(t, source), "blk.0.ffn_up_exps.weight"), want) {
		t.Error("experts that are apart are not stacked")
	}

	source = mixtral().Add("model.layers.0.mlp.gate.weight", 2, hidden).
		Add("model.layers.0.mlp.experts.gate_up_proj", 2, 64, hidden).
		Add("model.layers.0.mlp.experts.down_proj", 2, hidden, 32).Write(t)
	fused := floats(t, modeltest.MustOpen(t, source), "model.layers.0.mlp.experts.gate_up_proj")
	want = slices.Concat(fused[32*hidden:64*hidden], fused[96*hidden:])
	if !slices.Equal(floats(t, written(t, source), "blk.0.ffn_up_exps.weight"), want) {
		t.Error("up is not the second half of each expert")
	}
}

func TestAMultimodalModelGivesItsTextModel(t *testing.T) {
	c := llama(1).Add("vision_tower.layers.0.input_layernorm.weight", 4)
	c.Config = map[string]any{"model_type": "llava", "text_config": c.Config}
	m, err := open(t, c.Write(t), `--rename=^model\.=language_model.model.`)
	if err != nil {
		t.Fatal(err)
	}
	modeltest.WantNote(t, m, "only the text model")
	if got := len(m.Header().Tensors); got != 11 {
		t.Errorf("it has %d tensors", got)
	}
}

func TestWhatLlamaCppWouldRunWronglyIsRefused(t *testing.T) {
	for want, c := range map[string]*modeltest.Llama{
		`"bert"`:                    llama(1).With(`"model_type": "bert"`),
		`hidden_act="gelu"`:         llama(1).With(`"hidden_act": "gelu"`),
		`rope_type="dynamic"`:       llama(1).With(`"rope_scaling": {"type": "dynamic", "factor": 2}`),
		"beta_fast=8":               llama(1).With(`"rope_scaling": {"type": "yarn", "factor": 2, "beta_fast": 8}`),
		"partial_rotary_factor=0.5": llama(1).With(`"partial_rotary_factor": 0.5`),
		"llama.context_length=4096": llama(1).With(`"model_type": "mistral"`),
		"norm_topk_prob=false":      llama(1).With(`"model_type": "qwen3_moe"`),
		"query_pre_attn_scalar=256": llama(1).With(`"model_type": "gemma2"`),
		"num_attention_heads=0":     llama(1).With(`"num_attention_heads": 0`),
		`hidden_size="wide"`:        llama(1).With(`"hidden_size": "wide"`),
		"at most 512":               llama(1).With(`"num_hidden_layers": 2000000000`),
		"calls for [256, 33]":       llama(1).With(`"intermediate_size": 33`),
		`lacks "lm_head.weight"`:    llama(1).With(`"tie_word_embeddings": false`),
		`lacks "model.layers.1.`:    llama(1).With(`"num_hidden_layers": 2`),
		"k_proj.bias":               llama(1).With(`"attention_bias": true`),
		`"model.layers.1.`:          llama(2).With(`"num_hidden_layers": 1`),
		`"score.weight"`:            llama(1).Add("score.weight", 1, hidden),
	} {
		if _, err := open(t, c.Write(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	written(t, llama(1).With(`"model_type": "mistral"`).Write(t), "--set=llama.context_length=4096")
}

func contents(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
