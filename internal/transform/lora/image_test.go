package lora_test

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
)

// kohya has rank 1, and adds alpha to the upper right of a 2 by 2 weight.
func kohya(module string, alpha float32) tensors {
	return tensors{
		module + ".lora_down.weight": matrix(1, 0, 1),
		module + ".lora_up.weight":   matrix(2, 1, 0),
		module + ".alpha":            tensor.FromSlice(tensor.Shape{}, []float32{alpha}),
	}
}

func singleFile(t *testing.T, metadata map[string]string, groups ...tensors) string {
	var w safetensors.Writer
	for key, value := range metadata {
		if err := w.SetMetadata(key, value); err != nil {
			t.Fatal(err)
		}
	}
	for _, group := range groups {
		for name, data := range group {
			if err := w.Add(name, data); err != nil {
				t.Fatal(err)
			}
		}
	}
	path := filepath.Join(t.TempDir(), "file.safetensors")
	if err := w.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	return path
}

func pipeline(t *testing.T) string {
	const clip = `["transformers", "CLIPTextModel"]`
	dir := t.TempDir()
	index := `{"_class_name": "P", "unet": ["diffusers", "U"],
		"text_encoder": ` + clip + `, "text_encoder_2": ` + clip + `}`
	if err := os.WriteFile(filepath.Join(dir, "model_index.json"), []byte(index), 0o600); err != nil {
		t.Fatal(err)
	}
	unet := folder(t, "diffusion_pytorch_model.safetensors", tensors{"mid_block.to_out.0.weight": zeros},
		texts{"config.json": `{"_class_name": "U"}`})
	for name, from := range map[string]string{
		"unet":           unet,
		"text_encoder":   base(t, `{"model_type": "clip_text_model"}`, tensors{"text_model.q_proj.weight": zeros}),
		"text_encoder_2": base(t, `{"model_type": "clip_text_model"}`, tensors{"q_proj.weight": zeros}),
	} {
		if err := os.Rename(from, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestKohyaOnAPipelineAndItsComponents(t *testing.T) {
	source := pipeline(t)
	style := singleFile(t, nil, kohya("lora_unet_mid_block_to_out_0", 2),
		kohya("lora_te1_text_model_q_proj", 3), kohya("lora_te2_text_model_q_proj", 4))
	m := merged(t, source, style, "--lora-scale=0.5")
	wantNumbers(t, m, "unet/mid_block.to_out.0.weight", 0, 1, 0, 0)
	wantNumbers(t, m, "text_encoder/text_model.q_proj.weight", 0, 1.5, 0, 0)
	wantNumbers(t, m, "text_encoder_2/q_proj.weight", 0, 2, 0, 0)

	m = merged(t, source+"/unet", style)
	wantNumbers(t, m, "mid_block.to_out.0.weight", 0, 2, 0, 0)
	wantNote(t, m, `"text_encoder", "text_encoder_2"`)
	wantNumbers(t, merged(t, source+"/text_encoder_2", style), "q_proj.weight", 0, 4, 0, 0)
	wantRefusal(t, singleFile(t, nil, tensors{"q_proj.weight": zeros}), style, "both text_encoder and text_encoder_2")
	wantRefusal(t, source+"/text_encoder_2", singleFile(t, nil, kohya("lora_te_q_proj", 1)), "only for text_encoder")
	wantRefusal(t, source, singleFile(t, nil, kohya("lora_te3_q", 1)), "none of those")
	wantRefusal(t, source, adapter(t, "", factors("mid_block.to_out.0")), "give the folder of a component")
}

func TestSpellingsOfDiffusers(t *testing.T) {
	source := pipeline(t)
	const module = "unet.mid_block.to_out.0"
	old := func(prefix string) tensors {
		return tensors{prefix + ".down.weight": matrix(1, 0, 1), prefix + ".up.weight": matrix(2, 1, 0)}
	}
	stated := map[string]string{"lora_adapter_metadata": `{"unet.r": 1, "unet.lora_alpha": 3, "text_encoder.r": 9}`}
	for path, want := range map[string]float64{
		singleFile(t, nil, factors(module)):                                1,
		singleFile(t, stated, factors(module)):                             3,
		singleFile(t, nil, old(module+".lora")):                            1,
		singleFile(t, nil, old("unet.mid_block.processor.to_out_lora")):    1,
		singleFile(t, nil, kohya("diffusion_model.mid_block.to_out.0", 2)): 2,
	} {
		wantNumbers(t, merged(t, source, path), "unet/mid_block.to_out.0.weight", 0, want, 0, 0)
	}
}

func TestRenamedFactorsKeepTheScaleOfTheirMetadata(t *testing.T) {
	const module = "mid_block.to_out.0"
	source := pipeline(t)
	for _, denoiser := range []string{"unet", "transformer"} {
		stated := map[string]string{
			"lora_adapter_metadata": `{"` + denoiser + `.r": 1, "` + denoiser + `.lora_alpha": 3}`,
		}
		for path, want := range map[string]float64{
			singleFile(t, stated, factors("diffusion_model."+module)):  3,
			singleFile(t, stated, factors(module)):                     3,
			singleFile(t, stated, kohya("diffusion_model."+module, 2)): 2,
		} {
			wantNumbers(t, merged(t, source, path), "unet/"+module+".weight", 0, want, 0, 0)
		}
	}
}

func TestKohyaOnASingleFile(t *testing.T) {
	const text = "cond_stage_model.transformer.text_model.fc1.weight"
	pointwise := tensor.FromSlice(tensor.Shape{2, 2, 1, 1}, make([]float32, 4))
	source := singleFile(t, nil, tensors{
		"model.diffusion_model.proj_in.weight": pointwise, text: zeros,
		"model.diffusion_model.a.b_c.weight": zeros, "model.diffusion_model.a_b.c.weight": zeros,
		"conditioner.embedders.1.model.c_fc.weight": zeros,
	})
	plain := kohya("lora_unet_proj_in", 2)
	m := merged(t, source, singleFile(t, nil, plain, kohya("lora_te_text_model_fc1", 3)))
	wantNumbers(t, m, "model.diffusion_model.proj_in.weight", 0, 2, 0, 0)
	wantNumbers(t, m, text, 0, 3, 0, 0)

	for words, more := range map[string]tensors{
		"would need a conversion": kohya("lora_unet_down_blocks_0_proj_in", 1),
		"lora_te2_text_model_fc1": kohya("lora_te2_text_model_fc1", 1),
		"may be for":              kohya("lora_unet_a_b_c", 1),
		"LoHa":                    {"lora_unet_x.hada_w1_a": zeros},
		"LoKr":                    {"lora_unet_x.lokr_w1": zeros},
		"Tucker":                  {"lora_unet_proj_in.lora_mid.weight": zeros},
		"DoRA":                    {"lora_unet_proj_in.dora_scale": zeros},
		"lacks a factor":          {"lora_unet_x.lora_up.weight": zeros},
		"not one number":          {"lora_unet_proj_in.alpha": zeros},
	} {
		all := maps.Clone(plain)
		maps.Copy(all, more)
		wantRefusal(t, source, singleFile(t, nil, all), words)
	}
}

func TestALanguageModelsAdapterNeedsItsSettings(t *testing.T) {
	source := base(t, `{"model_type": "gpt2"}`, tensors{"transformer.m.weight": zeros, "m.weight": zeros})
	for _, module := range []string{"transformer.m", "m", "base_model.model.m"} {
		wantRefusal(t, source, singleFile(t, nil, factors(module)), "no adapter_config.json")
	}
}

func TestSettingsThatWouldBeIgnoredAreRefused(t *testing.T) {
	const module = "unet.mid_block.to_out.0.lora"
	old := tensors{module + ".down.weight": matrix(1, 0, 1), module + ".up.weight": matrix(2, 1, 0)}
	wantRefusal(t, pipeline(t), adapter(t, "", old), "whatever the adapter_config.json beside it says")
}

func TestAPipelineWithTwoDenoisers(t *testing.T) {
	source := t.TempDir()
	index := `{"_class_name": "P", "transformer": ["diffusers", "T"], "transformer_2": ["diffusers", "T"]}`
	if err := os.WriteFile(filepath.Join(source, "model_index.json"), []byte(index), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"transformer", "transformer_2"} {
		component := folder(t, "diffusion_pytorch_model.safetensors", tensors{"q.weight": zeros},
			texts{"config.json": `{"_class_name": "T"}`})
		if err := os.Rename(component, filepath.Join(source, name)); err != nil {
			t.Fatal(err)
		}
	}
	style := singleFile(t, nil, kohya("lora_unet_q", 2))
	m := merged(t, source, style)
	wantNumbers(t, m, "transformer/q.weight", 0, 2, 0, 0)
	wantNumbers(t, m, "transformer_2/q.weight", 0, 0, 0, 0)
	wantNote(t, m, "if it is for transformer_2")
	wantNumbers(t, merged(t, source+"/transformer_2", style), "q.weight", 0, 2, 0, 0)

	second := singleFile(t, nil, factors("transformer_2.q"))
	wantNumbers(t, merged(t, source+"/transformer_2", second), "q.weight", 0, 1, 0, 0)
	wantRefusal(t, source+"/transformer", second, "only for transformer_2")
}
