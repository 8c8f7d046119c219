package quant

import (
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

// packedCase is [scaledCase] for testdata/packed.
func packedCase(t *testing.T, name string, edits ...string) *model.Model {
	t.Helper()
	return scaledCase(t, "../packed/"+name, edits...)
}

func wantPacked(t *testing.T, m *model.Model, name string) {
	t.Helper()
	wantWeights(t, dequantised(t, m), modeltest.MustOpen(t, fixture.Path("packed/"+name+"/expected.safetensors")))
}

// wantRefusal takes one at the start, or at the first read of a tensor.
func wantRefusal(t *testing.T, m *model.Model, words string) {
	t.Helper()
	m, err := Dequantize(t.Context(), m)
	for i := 0; err == nil && i < len(m.Header().Tensors); i++ {
		_, err = m.Store().ReadAll(t.Context(), values.Of(&m.Header().Tensors[i]), 1<<20)
	}
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %s", err, words)
	}
}

func withFile(m *model.Model, name, text string) *model.Model {
	return m.Derive(model.Change{Put: []model.SideFile{{Path: name, File: source.Made(name, []byte(text))}}})
}

func withTensor(m *model.Model, name string, a *array.Array) *model.Model {
	header := *m.Header()
	header.Tensors = append(slices.DeleteFunc(slices.Clone(header.Tensors),
		func(t tensor.Tensor) bool { return t.Name == name }),
		tensor.Tensor{Name: name, DType: a.DType, Shape: a.Shape, Layout: tensor.Dense, Parts: []tensor.Part{a.Part()}})
	return m.Derive(model.Change{Header: &header})
}

func TestPackedWeightsAreTheLibrarys(t *testing.T) {
	cases := [][]string{ // as other writers and versions put it
		{"gptq-early", `"sym": true`,
			`"model_name_or_path": null, "model_file_base_name": "model",
			"static_groups": false, "is_marlin_format": false`},
		{"gptq", `"lm_head": false`,
			`"use_exllama": true, "exllama_config": {"version": 1}, "dataset": "c4", "use_cuda_fp16": false`},
		{"gptq", `"checkpoint_format": "gptq"`, `"provider": "auto-round", "iters": 1000, "data_type": "int"`},
		{"gptq", `"model_type": "gpt2"`, `"model_type": "vision-encoder-decoder", "decoder": {"model_type": "gpt2"}`},
		{"gptq_v2", "7.7.0", "2.2.0"},
		{"awq", `"gemm"`, `"GEMM", "backend": "autoawq", "do_fuse": false, "fuse_max_seq_len": null`},
		{"awq", `"zero_point": true`, `"zero_point": false, "sym": true, "autoround_version": "0.9.0"`},
		{"bnb-4bit", `"quant_method": "bitsandbytes"`, `"llm_int8_skip_modules": ["lm_head"]`},
		{"mlx", `, "mode": "affine"`, ""},
		{"mlx", `"m.norm": false`, `"mtp.removed": {"bits": 8, "group_size": 32}`},
	}
	folders, err := os.ReadDir(fixture.Path("packed"))
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		cases = append(cases, []string{folder.Name()})
	}
	for _, c := range cases {
		t.Run(c[0], func(t *testing.T) { wantPacked(t, packedCase(t, c[0], c[1:]...), c[0]) })
	}
}

func TestPackedSettingsBesideTheConfig(t *testing.T) {
	const ordered = `{"group_size": 32,
		"dynamic": {"two": {"bits": 2}, "t": {"bits": 3}, "e.ght": {"bits": 8, "group_size": -1}}}`
	wantPacked(t, withFile(packedCase(t, "gptq", "+:two", "x"), "quantize_config.json", ordered), "gptq")
	wantRefusal(t, withFile(packedCase(t, "gptq"), "quantize_config.json", `{"checkpoint_format": "gptq_v2"}`),
		"differ on the checkpoint_format")
	wantRefusal(t, withFile(packedCase(t, "gptq"), "quantize_config.json", `{"rotation": "hadamard"}`),
		`quantize_config.json: "rotation"`)
	const early = `{"zero_point": true, "q_group_size": 16, "w_bit": 4, "version": "GEMM"}`
	wantPacked(t, withFile(packedCase(t, "awq", "quantization_config", "other"), "quant_config.json", early), "awq")
}

func TestPackedRefusalsNameTheCause(t *testing.T) {
	for _, c := range [][]string{ // the words, the case, its edits
		{"marlin", "gptq", `"checkpoint_format": "gptq"`, `"checkpoint_format": "marlin"`},
		{`"format" is "gptq_v2"`, "gptq", `"format": "gptq"`, `"format": "gptq_v2"`},
		{"is_marlin_format", "gptq", `"lm_head": false`, `"is_marlin_format": true`},
		{"rotation", "gptq", `"lm_head": false`, `"rotation": "hadamard"`},
		{"adapter", "gptq", `"lm_head": false`, `"adapter": {"name": "lora", "rank": 8}`},
		{"novelty", "gptq", `"lm_head"`, `"novelty"`},
		{"int16", "gptq", "int32", "int16"},
		{`"bits" is 5`, "gptq", `"bits": 3`, `"bits": 5`},
		{`"group_size" cannot be 0`, "gptq", `"group_size": 32`, `"group_size": 0`},
		{"(?!x)", "gptq", "+:two", "(?!x)two"},
		{`"t" in "dynamic": the option "format"`, "gptq", `"bits": 3`, `"bits": 3, "format": "gptq_p"`},
		{"two.scales", "gptq", "+:two", "wo"},
		{"gptqmodel:5.6.12", "gptq", "7.7.0", "5.6.12"},
		{`"jais"`, "gptq", "gpt2", "jais"},
		{"embedding or a linear", "gptq-early", "a.qweight", "embed.qweight", "a.qzeros",
			"embed.qzeros", "a.scales", "embed.scales"},
		{`lacks "a.g_idx"`, "gptq", "a.g_idx", ""},
		{`lacks "a.qzeros"`, "gptq", "a.qzeros", ""},
		{`lacks "a.scales"`, "gptq", "a.scales", ""},
		{`lacks "a.qweight"`, "gptq-early", "a.qweight", ""},
		{"a.scales", "gptq-early", `"bits": 4`, `"bits": 8`},
		{"a.scales", "gptq-early", `"group_size": 32`, `"group_size": 16`},
		{"wrong checkpoint_format", "gptq-early", `"sym": true`, `"sym": true, "checkpoint_format": "gptq_v2"`},

		{"gemv", "awq", "gemm", "gemv"},
		{"llm-awq", "awq", `"gemm"`, `"gemm", "backend": "llm-awq"`},
		{"zero_point", "awq", "true", "false"},
		{`"bits" is 8`, "awq", `"bits": 4`, `"bits": 8`},
		{"group_size of 17", "awq", `"group_size": 16`, `"group_size": 17`},
		{"mlp.act.scales", "awq", "a.bias", "mlp.act.scales"},
		{"g_idx", "awq", "a.bias", "a.g_idx"},

		{"af4", "bnb-4bit", `"nf4"`, `"af4"`},
		{"bitsandbytes__af4", "bnb-4bit", "a.weight" + stateInfix + "nf4", "a.weight" + stateInfix + "af4"},
		{"quant_type", "bnb-4bit", "a.weight" + stateInfix + "nf4", "a.weight" + stateInfix + "fp4"},
		{`lacks "a.weight.quant_state`, "bnb-4bit", "a.weight" + stateInfix + "nf4", ""},
		{`lacks "posing.weight.quant_state`, "bnb-4bit", "posing.weight" + stateInfix + "nf4",
			"", "posing.weight.absmax", "", "posing.weight.quant_map", ""},
		{`lacks "a.weight"`, "bnb-4bit", "a.weight", ""},
		{`lacks "a.weight.absmax"`, "bnb-4bit", "a.weight.absmax", ""},
		{`lacks "nested.weight.nested_absmax"`, "bnb-4bit", "nested.weight.nested_absmax", ""},
		{"load_in_8bit", "bnb-4bit", `load_in_8bit": false`, `load_in_8bit": true`},
		{`lacks "a.SCB"`, "bnb-int8", "a.SCB", ""},

		{"mxfp6", "mlx", `"affine"`, `"mxfp6"`},
		{`"m.bits6": "bits" is 7`, "mlx", `"bits": 6`, `"bits": 7`},
		{"novelty", "mlx", `"m.norm": false`, `"novelty": true`},
		{`"a" is false`, "mlx", `"a": true`, `"a": false`},
		{"global_scale", "mlx", `"mode": "nvfp4"`, `"mode": "nvfp4", "global_scale": true`},
		{"global_scale", "mlx", "a.bias", "m.nvfp4.global_scale"},
		{`"group_size" is 64`, "mlx", `"mode": "mxfp4"`, `"mode": "mxfp4", "group_size": 64`},
		{"renamed.a", "mlx", `"a": true`, `"renamed.a": {"bits": 2, "group_size": 64}`},
		{"m.bits8.scales", "mlx", `"bits": 8`, `"bits": 4`},
		{`lacks "a.biases"`, "mlx", "a.biases", ""},
		{`lacks "switch_mlp.up_proj.scales"`, "mlx", "switch_mlp.up_proj.scales", ""},
	} {
		t.Run(c[0], func(t *testing.T) { wantRefusal(t, packedCase(t, c[1], c[2:]...), c[0]) })
	}
}

func TestPackedCompanionsAreClaims(t *testing.T) {
	state := func(text string) *array.Array {
		return array.Of(&tensor.Part{DType: tensor.Uint8, Shape: tensor.Shape{int64(len(text))},
			Size: int64(len(text)), File: source.Made("state", []byte(text))})
	}
	const stateName = "a.weight" + stateInfix + "nf4"
	for _, c := range []struct {
		words, name, tensor string
		content             *array.Array
	}{
		{"the group 3", "gptq", "a.g_idx", array.Constant(int32(3), tensor.Shape{80})},
		{"the group -1", "gptq", "a.g_idx", array.Constant(int32(-1), tensor.Shape{80})},
		{"group indices", "gptq", "a.g_idx", array.Constant(int32(0), tensor.Shape{72})},
		{`"a.scales" has the shape [8, 3]`, "gptq", "a.scales", array.Constant(float32(1), tensor.Shape{8, 3})},
		{"no matrix", "gptq", "a.qweight", array.Constant(int32(0), tensor.Shape{0, 8})},
		{"weight_format", "bnb-int8", "a.weight_format", array.Constant(uint8(2), tensor.Shape{})},
		{"not valid", "bnb-4bit", stateName, state("{")},
		{"blocksize", "bnb-4bit", stateName, state(`{"shape": [7, 19]}`)},
		{"shape", "bnb-4bit", stateName, state(`{"shape": [-7, -19], "blocksize": 32}`)},
		{"shape", "bnb-4bit", stateName, state(`{"shape": [4294967296, 4294967296], "blocksize": 32}`)},
		{"not the codes of the shape", "bnb-4bit", stateName, state(`{"shape": [7, 20], "blocksize": 32}`)},
		{"a.weight.absmax", "bnb-4bit", stateName, state(`{"shape": [7, 19], "blocksize": 64}`)},
	} {
		t.Run(c.words, func(t *testing.T) {
			wantRefusal(t, withTensor(packedCase(t, c.name), c.tensor, c.content), c.words)
		})
	}
}

func TestMarkKnowsPackedCodes(t *testing.T) {
	for name, codes := range map[string]string{"gptq": "a.qweight", "awq": "a.qweight",
		"bnb-4bit": "posing.weight", "mlx": "a.weight"} {
		m, err := Mark("")(t.Context(), packedCase(t, name))
		if err != nil {
			t.Fatal(err)
		}
		if facts := m.Facts(); !facts.Codes[codes].Packed || facts.Incomplete ||
			len(facts.Codes) != len(m.Header().Tensors)-1 {
			t.Errorf("%s: all but the bias are codes or companions, but got %+v", name, facts)
		}
	}
}
