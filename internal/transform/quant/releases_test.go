package quant

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model/config"
)

func TestRecentFP8Layouts(t *testing.T) {
	ones := stored{"F8_E4M3", []int{2, 32}, bytes.Repeat([]byte{0x38}, 64)}
	powers := stored{"U8", []int{2, 1}, []byte{126, 129}}
	byRow := slices.Concat(slices.Repeat([]float32{0.5}, 32), slices.Repeat([]float32{4}, 32))
	type values = map[string][]float32
	for name, c := range map[string]struct {
		settings string
		tensors  tensors
		want     values
	}{
		"fmt": {`"quant_method": "fp8", "fmt": "float8_e4m3fn"`,
			tensors{"a.weight": float8, "a.weight_scale_inv": scalar(2)}, values{"a.weight": {2, 4, -4, 8}}},
		"mxfp8": {`"quant_method": "mxfp8", "weight_block_size": [1, 32]`,
			tensors{"a.weight": ones, "a.weight_scale_inv": powers}, values{"a.weight": byRow}},
		"mxfp8 under ModelOpt": {`"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP8"}}`,
			tensors{"a.weight": ones, "a.weight_scale_inv": powers}, values{"a.weight": byRow}},
		"table": {`"quant_method": "fp8", "weight_block_size": [32, 32], "scale_fmt": "ue8m0"`,
			tensors{"embed.weight": ones, "embed.scale": powers}, values{"embed.weight": byRow}},
		"shards": {`"quant_method": "fp8", "weight_block_size": [128, 128]`,
			tensors{"t.shard_0.weight": float8, "t.shard_1.weight": float8, "t.weight_scale": scalar(2)},
			values{"t.shard_0.weight": {2, 4, -4, 8}, "t.shard_1.weight": {2, 4, -4, 8}}},
		"provider": {`"quant_method": "compressed-tensors", "provider": "auto-round", "format": "float-quantized",
			"config_groups": {"g": {"targets": ["Linear"], "weights": {"type": "float", "strategy": "tensor"}}}`,
			tensors{"a.weight": float8, "a.weight_scale": scalar(2)}, values{"a.weight": {2, 4, -4, 8}}},
		"NVFP4 experts beside FP8": {`"quant_method": "fp8", "weight_block_size": [128, 128], "scale_fmt": "ue8m0",
			"quant_algo": "MIXED_PRECISION", "moe_quant_algo": "NVFP4", "group_size": 16, "ignore": ["mtp.*"],
			"expert_dtype": "fp4", "quantized_layers": {"ffn.experts": {"quant_algo": "NVFP4", "group_size": 16}}`,
			tensors{
				"a.weight": float8, "a.scale": {"F8_E8M0", []int{1, 1}, []byte{128}},
				"ffn.experts.0.w1.weight":         {"U8", []int{1, 8}, bytes.Repeat([]byte{0xf2}, 8)}, // 1, -6
				"ffn.experts.0.w1.weight_scale":   {"F8_E4M3", []int{1, 1}, []byte{0x40}},
				"ffn.experts.0.w1.weight_scale_2": scalar(0.25), "ffn.experts.0.w1.input_scale": scalar(9),
				"mtp.experts.0.w1.weight": {"I8", []int{1, 16}, bytes.Repeat([]byte{0xf2}, 16)},
				"mtp.experts.0.w1.scale":  {"F8_E8M0", []int{1, 1}, []byte{128}},
			}, values{
				"a.weight":                {2, 4, -4, 8},
				"ffn.experts.0.w1.weight": slices.Repeat([]float32{0.5, -3}, 8),
				"mtp.experts.0.w1.weight": slices.Repeat([]float32{2, -12}, 16),
			}},
	} {
		t.Run(name, func(t *testing.T) {
			file := handMade{tensors: c.tensors, files: configured(`{"quantization_config": {` + c.settings + `}}`)}
			wantValues(t, dequantised(t, file.open(t)), c.want)
		})
	}
}

// twoExperts has matrices of 2 by 2, of which the first expert's are quantised.
func twoExperts(modelType string) handMade {
	plain := func(first float32) stored {
		return stored{"F32", []int{2, 2}, []float32{first, first + 1, first + 2, first + 3}}
	}
	return handMade{
		tensors: tensors{
			"experts.0.gate_proj.weight": float8, "experts.0.gate_proj.weight_scale": scalar(1),
			"experts.0.up_proj.weight": float8, "experts.0.up_proj.weight_scale": scalar(2),
			"experts.0.down_proj.weight": float8, "experts.0.down_proj.weight_scale": scalar(3),
			"experts.1.gate_proj.weight": plain(10),
			"experts.1.up_proj.weight":   plain(20),
			"experts.1.down_proj.weight": plain(30),
		},
		files: configured(`{"model_type": "` + modelType + `", "num_experts": 2,
			"quantization_config": {"quant_method": "fp8"}}`),
	}
}

func TestExpertsAreStackedWhereTransformersWouldNot(t *testing.T) {
	for _, modelType := range []string{"gemma4", "qwen3_vl_moe"} {
		wantValues(t, dequantised(t, twoExperts(modelType).open(t)), map[string][]float32{
			"experts.gate_up_proj": {1, 2, -2, 4, 2, 4, -4, 8, 10, 11, 12, 13, 20, 21, 22, 23},
			"experts.down_proj":    {3, 6, -6, 12, 30, 31, 32, 33},
		})
	}
	llama4 := dequantised(t, twoExperts("llama4_text").open(t))
	wantValues(t, llama4, map[string][]float32{
		"experts.gate_up_proj": {1, -2, 2, -4, 2, 4, 4, 8, 10, 12, 20, 22, 11, 13, 21, 23},
		"experts.down_proj":    {3, -6, 6, 12, 30, 32, 31, 33},
	})
	if stack, _ := llama4.Find("experts.gate_up_proj"); !slices.Equal(stack.Shape, tensor.Shape{2, 2, 4}) {
		t.Errorf("got the shape %v", stack.Shape)
	}
	if _, found := dequantised(t, twoExperts("qwen3_moe").open(t)).Find("experts.1.up_proj.weight"); !found {
		t.Error("experts that transformers stacks itself were stacked")
	}
}

func TestExpertsThatCannotBeStackedFailTheConfig(t *testing.T) {
	incomplete := twoExperts("llama4")
	delete(incomplete.tensors, "experts.1.up_proj.weight")
	biased := twoExperts("llama4")
	biased.tensors["experts.1.up_proj.bias"] = zeros("F32", 2)
	for words, file := range map[string]handMade{
		`"experts.1.up_proj.weight" is missing`: incomplete, "besides": biased, "how this model": twoExperts("gpt_oss"),
	} {
		side, _ := dequantised(t, file.open(t)).SideFile(config.Name)
		if side.Err == nil || !strings.Contains(side.Err.Error(), words) {
			t.Errorf("got %v, want %s", side.Err, words)
		}
	}
}
