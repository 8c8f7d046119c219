package hfnames_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/test/modeltest"
)

func wantTensor(
	t *testing.T, m *model.Model, name string, dtype tensor.DType, shape tensor.Shape, data []byte,
) *tensor.Part {
	t.Helper()
	found, ok := m.Find(name)
	if !ok {
		t.Fatalf("there is no %s", name)
	}
	got, err := modeltest.ReadPart(m, &found.Parts[0])
	if err != nil || found.DType != dtype || !slices.Equal(found.Shape, shape) || !bytes.Equal(got, data) {
		t.Errorf("%s: got %s %v % .24x (%v), want %s %v % .24x",
			name, found.DType, found.Shape, got, err, dtype, shape, data)
	}
	return &found.Parts[0]
}

// paired does what the converter does: each head's two halves are dealt out in turn.
func paired(s stored, heads int) stored {
	rows := slices.Collect(slices.Chunk(s.data, len(s.data)/int(s.shape[0])))
	s.data = nil
	for head := range slices.Chunk(rows, len(rows)/heads) {
		for i := range len(head) / 2 {
			s.data = slices.Concat(s.data, head[i], head[len(head)/2+i])
		}
	}
	return s
}

func dequantised(s stored) (values []float32) {
	for block := range slices.Chunk(s.data, 34) {
		for _, code := range block[2:] {
			values = append(values, float32(int8(code))*(1+1.0/1024))
		}
	}
	return values
}

func TestRowsOfQAndKGoBackAndBlocksStay(t *testing.T) {
	q, k, bias := q8(32, 32), counting(16, 32), counting(16)
	f := tiny("llama").add("blk.0.attn_q.weight", paired(q, 4)).add("blk.0.attn_k.weight", paired(k, 2)).
		add("blk.0.attn_k.bias", paired(bias, 2)).add("rope_freqs.weight", counting(4))
	m := f.mustOpen(t)
	wantTensor(t, m, "model.layers.0.self_attn.q_proj.weight", "q8_0", q.shape, q.data)
	wantTensor(t, m, "model.layers.0.self_attn.k_proj.weight", tensor.Float32, k.shape, k.data)
	wantTensor(t, m, "model.layers.0.self_attn.k_proj.bias", tensor.Float32, bias.shape, bias.data)
	if wantTensor(t, m, "model.layers.0.self_attn.v_proj.weight", tensor.Float32, k.shape, k.data).Computed != nil {
		t.Error("a tensor that is only renamed is computed")
	}
	if from := m.Facts().From["model.embed_tokens.weight"]; !slices.Equal(from, []string{"token_embd.weight"}) ||
		len(m.Header().Tensors) != len(f.tensors)-1 {
		t.Errorf("got %d tensors, and the embedding from %q", len(m.Header().Tensors), from)
	}
	wantTensor(t, tiny("qwen2").mustOpen(t), "model.layers.0.self_attn.k_proj.weight", tensor.Float32, k.shape, k.data)

	// The config has --dequantize round to bfloat16, which --dtype must undo.
	m = f.beside(`{"dtype": "bfloat16"}`).mustOpen(t, "--dequantize", "--dtype=float32")
	wantTensor(t, m, "model.layers.0.self_attn.q_proj.weight", tensor.Float32, q.shape, put(nil, dequantised(q)))
}

func TestExpertsAreSlices(t *testing.T) {
	up := q8(3, 6, 32)
	for architecture, name := range map[string]string{"llama": "block_sparse_moe.experts.2.w3",
		"qwen3moe": "mlp.experts.2.up_proj"} {
		m := withExperts(architecture).add("blk.0.ffn_up_exps.weight", up).mustOpen(t)
		if !array.Of(wantTensor(t, m, "model.layers.0."+name+".weight", "q8_0", tensor.Shape{6, 32},
			up.data[2*6*34:])).IsMapped() {
			t.Errorf("%s is no slice of the mapping", name)
		}
	}
	early := withExperts("llama").drop("blk.0.ffn_down_exps.weight")
	for _, expert := range []string{"0", "1", "2"} {
		early.add("blk.0.ffn_down."+expert+".weight", counting(32, 6))
	}
	m := early.mustOpen(t)
	wantTensor(t, m, "model.layers.0.block_sparse_moe.experts.1.w2.weight", tensor.Float32,
		tensor.Shape{32, 6}, counting(32, 6).data)
	wantConfig(t, m, `{"model_type": "mixtral", "intermediate_size": 6}`)
}

func TestGemmasNormsLoseOne(t *testing.T) {
	m := tiny("gemma3").mustOpen(t)
	for name, size := range map[string]int64{"model.norm": 32, "model.layers.0.pre_feedforward_layernorm": 32,
		"model.layers.0.self_attn.k_norm": 8} {
		wantTensor(t, m, name+".weight", tensor.Float32, tensor.Shape{size},
			append(put(nil, float32(-1)), counting(size-1).data...))
	}
}

func TestGPT2sMatricesAreTransposed(t *testing.T) {
	up := q8(12, 32)
	m := tiny("gpt2").add("blk.0.ffn_up.weight", up).add("blk.0.ffn_up.bias", counting(12)).mustOpen(t)
	var want []byte
	for i, values := 0, dequantised(up); i < len(values); i++ {
		want = put(want, values[i%12*32+i/12])
	}
	wantTensor(t, m, "transformer.h.0.mlp.c_fc.weight", tensor.Float32, tensor.Shape{32, 12}, want)
	wantTensor(t, m, "transformer.h.0.mlp.c_fc.bias", tensor.Float32, tensor.Shape{12}, counting(12).data)
	wantTensor(t, m, "transformer.wte.weight", tensor.Float32, tensor.Shape{10, 32}, counting(10, 32).data)
}

func TestWhatIsNotKnownIsRefusedByName(t *testing.T) {
	for words, f := range map[string]*file{
		`"falcon" is not known`:        tiny("falcon"),
		"mmproj":                       tiny("clip"),
		"LoRA":                         tiny("llama").set("general.type", "adapter"),
		`"blk.0.attn_sinks.weight"`:    tiny("llama").add("blk.0.attn_sinks.weight", counting(4)),
		`"blk.0.attn_q_norm.weight"`:   tiny("qwen2").add("blk.0.attn_q_norm.weight", counting(8)),
		`"output.bias"`:                tiny("phi3").add("output.bias", counting(10)),
		`"blk.00.attn_norm.weight"`:    tiny("llama").add("blk.00.attn_norm.weight", counting(32)),
		"not that of 3 heads":          tiny("llama").set(".attention.head_count", 3),
		"head_count_kv cannot be 0":    tiny("llama").set(".attention.head_count_kv", 0),
		"4 heads of that size":         tiny("llama").set(".attention.head_count_kv", nil),
		"lacks llama.attention.head_c": tiny("llama").set(".attention.head_count", nil),
		"key_length is 16":             tiny("llama").set(".attention.key_length", 16),
		"not that of 4 experts":        withExperts("llama").set(".expert_count", 4),
		"two tensors":                  withExperts("llama").add("blk.0.ffn_up.0.weight", counting(6, 32)),
	} {
		if _, err := f.open(t); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %s", err, words)
		}
	}
}
