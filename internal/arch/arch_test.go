package arch

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/model/config"
)

func architecture(t *testing.T, text string) *Architecture {
	t.Helper()
	c, err := config.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return Of(c)
}

func TestEveryRecordParsesAndEveryPatternCompiles(t *testing.T) {
	compiled := map[string]bool{}
	for line := range strings.Lines(familyTable) {
		var family Family
		if err := json.Unmarshal([]byte(line), &family); err != nil || Find(family.Name) == nil {
			t.Fatalf("%.60s: %v", line, err)
		}
		for _, class := range family.Classes {
			for _, conversion := range class.Conversions {
				if !readRecord(conversionTable, conversion.Name, new(any)) {
					t.Errorf("%s has no rules named %s", class.Name, conversion.Name)
				}
				if !compiled[conversion.Name] {
					class.Converter(nil)
				}
				compiled[conversion.Name] = true
			}
		}
	}
	if len(compiled) < 100 {
		t.Errorf("only %d lists of rules are in use", len(compiled))
	}
}

func TestConvert(t *testing.T) {
	renamed := func(name string) Loaded { return Loaded{Names: []string{name}, Count: 1} }
	const llava = `{"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"]`
	const qwenVL = `{"model_type": "qwen2_5_vl", "architectures": ["Qwen2_5_VLForConditionalGeneration"]}`
	for _, c := range []struct {
		config, stored string
		want           Loaded
	}{
		{llava + "}", "language_model.model.norm.weight", renamed("model.language_model.norm.weight")},
		{llava + "}", "vision_tower.vision_model.a.weight", renamed("model.vision_tower.a.weight")},
		{qwenVL, "model.norm.weight", renamed("model.language_model.norm.weight")},
		{qwenVL, "model.language_model.norm.weight", renamed("model.language_model.norm.weight")},
		{
			llava + `, "text_config": {"model_type": "mixtral"}}`,
			"language_model.model.layers.2.block_sparse_moe.experts.17.w3.weight",
			Loaded{
				Names: []string{"model.language_model.layers.2.mlp.experts.gate_up_proj"},
				Form:  Stacked, Index: 1, Count: 2, Expert: 17,
			},
		},
		{
			`{"model_type": "hrm_text"}`, "l.mlp.gate_up_proj.weight",
			Loaded{Names: []string{"l.mlp.gate_proj.weight", "l.mlp.up_proj.weight"}, Form: Chunked, Count: 1},
		},
		{`{"model_type": "bert"}`, "a.LayerNorm.gamma", renamed("a.LayerNorm.weight")},
	} {
		got := architecture(t, c.config).Classes[0].Converter(nil).Convert(c.stored)
		if !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s of %s: got %+v, want %+v", c.stored, c.config, got, c.want)
		}
	}
}

func TestExperts(t *testing.T) {
	for modelType, want := range map[string]struct{ stacksOnLoading, inOut bool }{
		"mixtral":      {stacksOnLoading: true},
		"qwen3_moe":    {stacksOnLoading: true},
		"gemma4":       {},
		"qwen3_vl_moe": {},
		"llama4":       {inOut: true},
		"gpt_oss":      {inOut: true},
	} {
		a := architecture(t, `{"model_type": "`+modelType+`"}`)
		stack := a.ExpertStack("model.layers.0.mlp.experts")
		if stack == nil || stack.InOut != want.inOut || a.StacksOnLoading() != want.stacksOnLoading {
			t.Errorf("%s: got %+v and %t, want %+v", modelType, stack, a.StacksOnLoading(), want)
		}
	}
}

func TestTies(t *testing.T) {
	a := architecture(t, `{"model_type": "diffusion_gemma", "architectures": ["DiffusionGemmaForBlockDiffusion"]}`)
	others, _ := a.Declared.TiedTo("model.decoder.layers.3.self_attn.q_proj.weight")
	if !slices.Equal(others, []string{"model.encoder.language_model.layers.3.self_attn.q_proj.weight"}) {
		t.Errorf("got %q", others)
	}
	for class, want := range map[string]bool{"ctrl CTRLLMHeadModel": true, "bert BertForMaskedLM": false} {
		modelType, name, _ := strings.Cut(class, " ")
		a := architecture(t, `{"model_type": "`+modelType+`", "architectures": ["`+name+`"]}`)
		if a.CanUntie(a.Declared) != want {
			t.Errorf("%s: CanUntie is not %t", name, want)
		}
	}
}

func TestAnUnknownModelKnowsNothing(t *testing.T) {
	for _, a := range []*Architecture{Of(nil), architecture(t, `{"model_type": "llam", "architectures": 1}`)} {
		if a.Family != nil || a.Classes != nil || a.HasConv1D() || a.ExpertStack("experts") != nil {
			t.Errorf("got %+v", a)
		}
	}
}
