package lora_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func TestArchitecturesAgainstPEFT(t *testing.T) {
	cases := must(filepath.Glob(fixture.Path("lora-architectures/*")))
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	for _, dir := range cases {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			wantModel(t, merged(t, dir+"/base", dir+"/adapter"), modeltest.MustOpen(t, dir+"/merged"))
		})
	}
}

func TestNamesOfOtherVersionsAndClasses(t *testing.T) {
	const tail = "layers.0.self_attn.q_proj"
	for _, c := range []struct{ modelType, stored, trained string }{
		{"gemma3", "language_model.model.", "language_model.model."},
		{"gemma3", "model.language_model.", "language_model.model."},
		{"gemma3", "vision_tower.vision_model.encoder.", "model.vision_tower.vision_model.encoder."},
		{"qwen2_5_vl", "model.", "model.language_model."},
		{"qwen3_5", "model.language_model.", "model."},
	} {
		source := base(t, `{"model_type": "`+c.modelType+`"}`, tensors{c.stored + tail + ".weight": zeros})
		wantNumbers(t, merged(t, source, adapter(t, "", factors(c.trained+tail))), c.stored+tail+".weight", 0, 1, 0, 0)
	}
}

func zeroStack(shape ...int64) tensor.Array {
	return tensor.FromSlice(shape, make([]float32, shape[0]*shape[1]*shape[2]))
}

const experts = "model.layers.0.mlp.experts"

func TestFactorsOfOneExpertReachAStack(t *testing.T) {
	source := base(t, `{"model_type": "qwen3_moe"}`, tensors{experts + ".gate_up_proj": zeroStack(2, 4, 2)})
	m := merged(t, source, adapter(t, "", factors(experts+".1.up_proj"), factors(experts+".0.gate_proj")))
	wantNumbers(t, m, experts+".gate_up_proj", 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0)
	wantRefusal(t, source, adapter(t, "", factors(experts+".2.up_proj")), "no such expert")
}

func TestLayoutsOfFusedExperts(t *testing.T) {
	// For two experts and rank 2, A is the identity twice, so each expert's update is its columns of B.
	trained := tensors{
		experts + ".lora_A.weight": matrix(4, 1, 0, 0, 1, 1, 0, 0, 1),
		experts + ".lora_B.weight": matrix(2, 1, 2, 3, 4, 5, 6, 7, 8),
	}
	plain := []float64{1, 3, 5, 7, 2, 4, 6, 8}
	transposed := []float64{1, 5, 3, 7, 2, 6, 4, 8}
	grouped := []float64{1, 2, 5, 6, 3, 4, 7, 8}
	const current = `"peft_version": "0.22.0"`
	const unsloth = current + `, "auto_mapping": {"unsloth_fixed": true}`
	for _, c := range []struct {
		modelType, options string
		want               []float64
		refusal            string
	}{
		{modelType: "qwen3_moe", options: current, want: plain},
		{modelType: "qwen3_moe", options: `"peft_version": "0.18.1"`, want: transposed},
		{modelType: "gpt_oss", options: current, want: transposed},
		{modelType: "qwen3_moe", options: `"bias": "none"`, refusal: "which way round"},
		{modelType: "novel", options: current, refusal: "which way round"},
		{modelType: "qwen3_moe", options: unsloth, refusal: "lora_B_layout"},
		{modelType: "qwen3_moe", options: unsloth + `, "lora_B_layout": "rank_major"`, want: plain},
		{modelType: "qwen3_moe", options: unsloth + `, "lora_B_layout": "grouped_by_expert"`, want: grouped},
	} {
		source := base(t, `{"model_type": "`+c.modelType+`"}`, tensors{experts + ".down_proj": zeroStack(2, 2, 2)})
		path := adapter(t, `"r": 2, "lora_alpha": 2, "target_parameters": ["down_proj"], `+c.options, trained)
		if c.refusal != "" {
			wantRefusal(t, source, path, c.refusal)
		} else {
			wantNumbers(t, merged(t, source, path), experts+".down_proj", c.want...)
		}
	}
}

func TestParametersOfAnUnknownModuleGoByShape(t *testing.T) {
	trained := tensors{
		"x.lora_A.weight": matrix(1, 1, 2, 3), "x.lora_B.weight": matrix(1, 1),
		"x.base_layer.lora_A.weight": matrix(1, 4, 5), "x.base_layer.lora_B.weight": matrix(1, 1),
	}
	path := adapter(t, `"target_parameters": ["x.a", "x.b"]`, trained)
	m := merged(t, base(t, `{}`, tensors{"x.a": zeroStack(1, 1, 3), "x.b": zeroStack(1, 2, 1)}), path)
	wantNumbers(t, m, "x.a", 1, 2, 3)
	wantNumbers(t, m, "x.b", 4, 5)
	wantRefusal(t, base(t, `{}`, tensors{"x.a": zeroStack(1, 1, 3), "x.b": zeroStack(1, 3, 1)}), path, "do not tell")
}

func TestParametersTakeNeitherDoRANorABias(t *testing.T) {
	source := base(t, `{}`, tensors{"x.a": zeroStack(1, 2, 2), "x.bias": vector(0, 0)})
	for option, name := range map[string]string{"use_dora": "x.lora_magnitude_vector", "lora_bias": "x.lora_B.bias"} {
		options := `"target_parameters": ["x.a"], "` + option + `": true`
		wantRefusal(t, source, adapter(t, options, factors("x"), tensors{name: vector(1, 2)}), "does not combine")
	}
}

func TestAMissingExpertIsRefused(t *testing.T) {
	source := base(t, `{"model_type": "qwen3_moe"}`, tensors{experts + ".1.down_proj.weight": zeros})
	wantRefusal(t, source, adapter(t, `"target_parameters": ["down_proj"]`, factors(experts)), "some of the 2 experts")
}

func TestUncalledModulesStayAsTheyAre(t *testing.T) {
	const mixer = "model.layers.0.mamba."
	stored := tensors{mixer + "dt_proj.weight": zeros, mixer + "x_proj.weight": zeros}
	source := base(t, `{"model_type": "jamba"}`, stored)
	m := merged(t, source, adapter(t, "", factors(mixer+"dt_proj"), factors(mixer+"x_proj")))
	wantNumbers(t, m, mixer+"dt_proj.weight", 0, 0, 0, 0)
	wantNumbers(t, m, mixer+"x_proj.weight", 0, 1, 0, 0)
	wantNote(t, m, "never calls")

	codes := tensor.FromSlice(tensor.Shape{2, 2}, make([]uint8, 4))
	codes.DType = tensor.Float8E4M3FN
	stored[mixer+"x_proj.weight"] = codes
	stored[mixer+"x_proj.weight_scale_inv"] = matrix(1, 1)
	source = base(t, `{"model_type": "jamba",
		"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}`, stored)
	wantNumbers(t, merged(t, source, adapter(t, "", factors(mixer+"dt_proj"))), mixer+"dt_proj.weight", 0, 1, 0, 0)
}

func TestWrappersOfTrainers(t *testing.T) {
	for trained, stored := range map[string]string{
		"_orig_mod.base_model.model.a.m":                                      "a.m",
		"module.base_model.model.a._checkpoint_wrapped_module.m":              "a.m",
		"model.base_model.model._fsdp_wrapped_module.a.module.m._orig_mod":    "a.m",
		"module.base_model._fsdp_wrapped_module.model.a.module._orig_mod.m.n": "a.module.m.n",
	} {
		path := folder(t, "adapter_model.safetensors", factors(trained), settings(`"rank_pattern": {"b": 5}`))
		wantNumbers(t, merged(t, base(t, `{}`, tensors{stored + ".weight": zeros}), path), stored+".weight", 0, 1, 0, 0)
	}
}

func TestHeadsThatTheConfigDoesNotList(t *testing.T) {
	source := base(t, `{}`, tensors{"m.weight": zeros})
	head := tensors{"pre_classifier.bias": vector(1), "classifier.bias": vector(2)}
	m := merged(t, source, adapter(t, `"task_type": "SEQ_CLS"`, factors("m"), head))
	wantNumbers(t, m, "pre_classifier.bias", 1)
	wantNumbers(t, m, "classifier.bias", 2)
	wantRefusal(t, source, adapter(t, `"task_type": "CAUSAL_LM"`, factors("m"), head), "unused")
}

func TestADamagedAdapterDoesNotBlameTheBase(t *testing.T) {
	source := base(t, `{}`, tensors{"m.weight": zeros})
	for i, c := range []struct {
		trained tensors
		words   string
	}{
		{nil, "is empty"},
		{tensors{"m.lora_A.weight": vector(), "m.lora_B.weight": vector()}, "ZeRO-3"},
		{tensors{"m.lora_A.weight": vector(1), "m.lora_B.weight": vector(1)}, "FSDP"},
		{tensors{"m.lora_A.weight": matrix(1, 1, 2), "m.lora_B.weight": zeros}, "cannot be multiplied"},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			message := wantRefusal(t, source, adapter(t, "", c.trained), c.words)
			if strings.Contains(message, source) {
				t.Errorf("it names the base: %s", message)
			}
		})
	}
}
