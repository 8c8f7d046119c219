package quant

import (
	"strings"
	"testing"
)

func TestCodesThatNoSchemeReadsAreRefused(t *testing.T) {
	const (
		mlx      = `{"hidden_size": 256, "quantization": {"bits": 4, "group_size": 64}}`
		nvfp4    = `{"quant_method": "modelopt", "quant_algo": "NVFP4"}`
		unknown  = "by no scheme that tensorfs knows"
		anyScale = "seems to be quantised"
	)
	affine := func(module string, words int) tensors {
		scales := zeros("F32", 4, words/8)
		return tensors{module + ".weight": zeros("U32", 4, words), module + ".scales": scales,
			module + ".biases": scales}
	}
	fp4 := tensors{
		"a.weight": zeros("U8", 4, 8), "a.weight_scale": zeros("F8_E4M3", 4, 1), "a.weight_scale_2": scalar(1),
	}
	codes, plain := zeros("I8", 2, 2), tensors{"a.weight": zeros("F32", 2, 2)}
	for name, c := range map[string]struct {
		handMade
		words string
	}{
		"quanto":  {handMade{tensors: tensors{"a.weight._data": codes, "a.weight._scale": scalar(1)}}, "quanto"},
		"torchao": {handMade{tensors: tensors{"a._weight_qdata": codes, "a._weight_scale": scalar(1)}}, "torchao"},
		"qmap":    {handMade{tensors: plain, files: map[string]string{"quanto_qmap.json": `{"a": {}}`}}, "quanto"},
		"header": {handMade{
			tensors: plain, metadata: map[string]string{"quantization_config": `{"quant_method": "svdq"}`},
		}, "svdq"},
		"part of a config": {handMade{
			tensors: plain, files: configured(`{"llm_config": {"quantization_config": {"quant_method": "hqq"}}}`),
		}, "hqq"},
		"Inkling": {handMade{
			tensors: tensors{"experts.w13_weight": zeros("U8", 2, 2, 8), "experts.w13_weight.scale2": scalar(1)},
			files:   map[string]string{"hf_quant_config.json": `{"quantization": {"quant_algo": "NVFP4"}}`},
		}, "w13_weight"},
		"sibling":   {handMade{tensors: tensors{"a.q": zeros("I16", 2, 2), "a.qScale": scalar(1)}}, unknown},
		"child":     {handMade{tensors: tensors{"a.w": codes, "a.w_quantizer.amax": scalar(1)}}, unknown},
		"slashes":   {handMade{tensors: tensors{"a/qvalue": codes, "a/scale": scalar(1)}}, anyScale},
		"no config": {handMade{tensors: tensors{"a.weight": codes, "a.weight_scale": scalar(1)}}, unknown},
		"odd name":  {handMade{tensors: tensors{"a.weight": codes, "a.s": zeros("F32", 2)}}, `"a.s"`},
		"odd child": {handMade{tensors: tensors{"a.weight": codes, "a.weight_quantizer.delta": scalar(1)}}, "delta"},
		"submodule": {handMade{tensors: tensors{"a.weight": codes, "a.quantizer.scale": scalar(1)}}, unknown},
		"beside a scheme": {handMade{
			tensors: affine("a", 8).with(tensors{"b.q": codes, "b.absmax": scalar(1)}), files: configured(mlx),
		}, "b.q"},
		"signs": {handMade{
			tensors: affine("a", 8).with(tensors{"a.signs": zeros("F32", 64)}), files: configured(mlx),
		}, "Hadamard"},
		"swizzled": {handMade{
			tensors: fp4, metadata: map[string]string{"quantization_config": nvfp4},
			files: configured(`{"quantization_config": ` + nvfp4 + `}`),
		}, "swizzled"},
		"unlisted router": {handMade{tensors: affine("mlp.gate", 64), files: configured(mlx)}, `"bits": 8`},
		"unlisted down": {handMade{
			tensors: affine("mlp.down_proj", 16).with(tensors{"mlp.up_proj.weight": zeros("F32", 64, 1)}),
			files:   configured(mlx),
		}, "128 wide"},
		"unlisted other": {handMade{tensors: affine("layers.0.out", 64), files: configured(mlx)}, "suggests 256"},
	} {
		t.Run(name, func(t *testing.T) {
			if said := wantRefused(t, c.open(t), c.words); strings.Contains(said, "--config") {
				t.Errorf("no config would help: %s", said)
			}
		})
	}
}

func TestNarrowTensorsWithoutScalesArePlain(t *testing.T) {
	m := handMade{tensors: tensors{
		"attn.relative_position_index": zeros("I32", 2, 2), "attn.k_scale": zeros("F32", 2),
		"block.scale_shift_table": zeros("F8_E4M3", 2, 2), "block.audio_scale_shift_table": zeros("F8_E4M3", 2, 2),
		"qkv.weight": zeros("F8_E4M3", 2, 2), "norm.scale": zeros("F8_E4M3", 2),
		"qkv.bias": zeros("F32", 2), "qkv.lora_A.weight": zeros("F32", 1, 2),
	}}.open(t)
	if _, err := Mark("--dtype")(t.Context(), m); err != nil {
		t.Error(err)
	}
	if got := len(dequantised(t, m).Header().Tensors); got != 8 {
		t.Errorf("%d tensors are left", got)
	}
}

func TestAnotherToolsFileDeclaresNothing(t *testing.T) {
	m := handMade{
		tensors: tensors{"a.weight": zeros("F32", 2, 2)},
		files:   map[string]string{"quantize_config.json": `{"per_channel": true}`, "quant_config.json": "[]"},
	}.open(t)
	if _, err := Mark("--dtype")(t.Context(), m); err != nil {
		t.Error(err)
	}
	dequantised(t, m)
}

func TestAnMLXModuleWiderThanTheModelIsRead(t *testing.T) {
	scales := zeros("F32", 4, 8)
	m := dequantised(t, handMade{
		tensors: tensors{
			"layers.0.o_proj.weight": zeros("U32", 4, 64), "layers.0.o_proj.scales": scales,
			"layers.0.o_proj.biases": scales,
		},
		files: configured(`{"hidden_size": 256, "num_attention_heads": 4, "head_dim": 128,
			"quantization": {"bits": 4, "group_size": 64}}`),
	}.open(t))
	if shape := m.Header().Tensors[0].Shape; shape[1] != 512 {
		t.Errorf("got %v", shape)
	}
}
