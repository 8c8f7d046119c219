package fp8_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/modeltest"
)

type shapes = map[string]tensor.Shape

var square = tensor.Shape{128, 128}

func quantize(t *testing.T, settings string, tensors shapes) (*model.Model, error) {
	t.Helper()
	files := modeltest.Files{"model.safetensors": modeltest.RandomFloats(tensors)}
	if settings != "" {
		files[config.Name] = []byte(settings)
	}
	r := recipe.Recipe{Quantize: recipe.FP8}
	m, err := r.Open(t.Context(), files.Write(t), load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

func mustQuantize(t *testing.T, settings string, tensors shapes) *model.Model {
	t.Helper()
	m, err := quantize(t, settings, tensors)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func exclusions(t *testing.T, m *model.Model) (modules []string) {
	t.Helper()
	settings, err := config.Read(t.Context(), m, config.Name)
	if err == nil {
		err = settings.Object("quantization_config").Get("modules_to_not_convert", &modules)
	}
	if err != nil {
		t.Fatal(err)
	}
	return modules
}

func TestEachMatrixIsQuantisedOrExcluded(t *testing.T) {
	const layer = "model.layers.0."
	for name, c := range map[string]struct {
		settings        string
		quantised, kept shapes
		alsoExcluded    string
	}{
		"tables and routers": {
			settings:  `{"model_type": "qwen3_moe"}`,
			quantised: shapes{layer + "self_attn.q_proj": {256, 128}, layer + "mlp.experts.0.down_proj": square},
			kept:      shapes{"model.embed_tokens": square, layer + "mlp.gate": square, "score": square},
			// A tied head is not stored.
			alsoExcluded: "lm_head",
		},
		"partial blocks, and what is joined with them": {
			settings:  `{"model_type": "mixtral"}`,
			quantised: shapes{layer + "self_attn.o_proj": {128, 64}},
			kept: shapes{
				layer + "self_attn.q_proj": square, layer + "self_attn.k_proj": {192, 128},
				layer + "block_sparse_moe.experts.0.w2": {128, 320}, layer + "block_sparse_moe.experts.1.w2": square,
			},
			alsoExcluded: layer + "mlp.experts",
		},
		"a vision tower": {
			settings:     `{"model_type": "llava", "vision_config": {}}`,
			quantised:    shapes{"language_model." + layer + "mlp.up_proj": square},
			kept:         shapes{"vision_tower.encoder.layers.0.mlp.fc1": square},
			alsoExcluded: "lm_head",
		},
		"a module that transformers keeps in float32": {
			settings:     `{"model_type": "t5"}`,
			quantised:    shapes{"encoder.block.0.layer.1.DenseReluDense.wi": square},
			kept:         shapes{"encoder.block.0.layer.1.DenseReluDense.wo": square},
			alsoExcluded: "lm_head",
		},
		"loaded names that a rule would change again": {
			settings:     `{"model_type": "laguna"}`,
			quantised:    shapes{layer + "self_attn.o_proj": square},
			kept:         shapes{layer + "mlp.shared_experts.down_proj": square},
			alsoExcluded: "model[.]layers[.]0[.]mlp[.]shared_experts[.]down_proj",
		},
		"an unknown architecture": {
			settings:  `{"model_type": "new"}`,
			quantised: shapes{"h.0.mix_proj": square},
			kept: shapes{
				"h.0.table": square, "h.0.c_attn": square, "h.0.g_proj": {8, 128}, "h.0.router.dense": square,
				"fc1": square, "h.0.fc1": square, // the exclusion of the first matches the second
			},
			alsoExcluded: "lm_head",
		},
	} {
		t.Run(name, func(t *testing.T) {
			tensors := shapes{}
			for _, modules := range []shapes{c.quantised, c.kept} {
				for module, shape := range modules {
					tensors[module+".weight"] = shape
				}
			}
			m := mustQuantize(t, c.settings, tensors)
			excluded := exclusions(t, m)
			for name := range tensors {
				module := strings.TrimSuffix(name, ".weight")
				weight, _ := m.Find(name)
				_, hasScales := m.Find(name + "_scale_inv")
				_, want := c.quantised[module]
				isExcluded := slices.Contains(excluded, module)
				if (weight.DType == tensor.Float8E4M3FN) != want || hasScales != want || isExcluded == want {
					t.Errorf("%s is %s; with scales: %t; excluded: %t", name, weight.DType, hasScales, isExcluded)
				}
			}
			if !slices.Contains(excluded, c.alsoExcluded) {
				t.Errorf("%q lacks %s", excluded, c.alsoExcluded)
			}
		})
	}
}

func TestStackedExpertsAreSplit(t *testing.T) {
	const experts, settings = "model.layers.0.mlp.experts.", `{"model_type": "qwen3_moe"}`
	stacked := mustQuantize(t, settings, shapes{experts + "gate_up_proj": {2, 256, 128}})
	// These have the same values, since they follow each other in the file in the same order.
	apart := mustQuantize(t, settings, shapes{
		experts + "0.gate_proj.weight": square, experts + "0.up_proj.weight": square,
		experts + "1.gate_proj.weight": square, experts + "1.up_proj.weight": square,
	})
	if count := len(stacked.Header().Tensors); count != 8 {
		t.Fatalf("there are %d tensors", count)
	}
	for i, want := range apart.Header().Tensors {
		got := stacked.Header().Tensors[i]
		gotBytes, err := modeltest.ReadPart(stacked, &got.Parts[0])
		wantBytes, _ := modeltest.ReadPart(apart, &want.Parts[0])
		if err != nil || got.Name != want.Name || !bytes.Equal(gotBytes, wantBytes) {
			t.Errorf("%s differs from %s, or %v", got.Name, want.Name, err)
		}
	}
}

func TestExpertsThatLoadersCannotTakeStay(t *testing.T) {
	const experts = "model.layers.0.mlp.experts"
	m := mustQuantize(t, `{"model_type": "gpt_oss"}`,
		shapes{experts + ".down_proj": {2, 128, 128}, "model.layers.0.self_attn.o_proj.weight": square})
	modeltest.WantNote(t, m, experts+".down_proj")
	if !slices.Contains(exclusions(t, m), experts) {
		t.Error("the experts are not excluded")
	}
}

func TestRefusals(t *testing.T) {
	linear := shapes{"layers.0.q_proj.weight": square}
	for _, c := range []struct {
		settings, says string
		tensors        shapes
	}{
		{"", "--config", linear},
		{`{"_class_name": "FluxTransformer2DModel"}`, "diffusers", linear},
		{`{"model_type": "gpt2"}`, "Conv1D", shapes{"h.0.attn.c_proj.weight": square}},
		{`{"model_type": "llama"}`, "blocks of 128", shapes{"layers.0.q_proj.weight": {192, 192}}},
		{`{"model_type": "llama"}`, "nothing to quantise", shapes{"layers.0.q_proj.weight": {0, 128}}},
	} {
		if _, err := quantize(t, c.settings, c.tensors); err == nil || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %q", c.settings, err, c.says)
		}
	}
}
