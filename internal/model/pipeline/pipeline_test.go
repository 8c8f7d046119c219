package pipeline_test

import (
	"maps"
	"testing"

	"tensorfs/formats/tensor"
	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here
)

func pipeline(changes Files) Files {
	files := TextFiles(map[string]string{
		"model_index.json": `{"_class_name": "P", "requires_safety_checker": false, "safety_checker": [null, null],
			"unet": ["diffusers", "UNet2DModel"], "text_encoder": ["transformers", "CLIPTextModel"],
			"scheduler": ["diffusers", "DDIMScheduler"]}`,
		"unet/config.json": "{}", "text_encoder/config.json": "{}", "scheduler/scheduler_config.json": "{}",
	}).With(Files{
		"unet/diffusion_pytorch_model.safetensors":      ShardOf("w", "full"),
		"unet/diffusion_pytorch_model.fp16.safetensors": ShardOf("w", "half"),
		"text_encoder/model.safetensors":                ShardOf("w", "text"),
		"unlisted/model.safetensors":                    ShardOf("w", "other"),
	}).With(changes)
	maps.DeleteFunc(files, func(_ string, data []byte) bool { return data == nil })
	return files
}

func TestComponentsStandUnderTheirNamesInTheirDefaultVariant(t *testing.T) {
	dir := pipeline(nil).Write(t)
	for _, source := range []string{dir, dir + "/model_index.json"} {
		WantContents(t, MustOpen(t, source), map[string]string{"unet/w": "full", "text_encoder/w": "text"})
	}
	WantContents(t, MustOpen(t, dir+"/unet"), map[string]string{"w": "full"})
}

func TestALoneVariantIsTakenWithANote(t *testing.T) {
	m := MustOpen(t, pipeline(Files{"unet/diffusion_pytorch_model.safetensors": nil}).Write(t))
	WantContents(t, m, map[string]string{"unet/w": "half", "text_encoder/w": "text"})
	WantNote(t, m, "only the variant fp16")
}

func TestAnIncompletePipelineIsRefused(t *testing.T) {
	for words, changes := range map[string]Files{
		"weights are missing": {"text_encoder/model.safetensors": nil},
		"several variants": {"unet/diffusion_pytorch_model.safetensors": nil,
			"unet/diffusion_pytorch_model.non_ema.safetensors": ShardOf("w", "x")},
		"have no index": {"text_encoder/model.safetensors": nil,
			"text_encoder/model-00001-of-00002.safetensors": ShardOf("w", "x")},
		"not a plain subfolder": {"model_index.json": []byte(`{"../unet": ["diffusers", "UNet2DModel"]}`)},
	} {
		t.Run(words, func(t *testing.T) {
			dir := pipeline(changes).Write(t)
			WantRefusal(t, dir, tensor.ErrMalformed, words)
		})
	}
}

func TestABrokenComponentFailsTheWhole(t *testing.T) {
	dir := pipeline(Files{"text_encoder/model.safetensors": ShardOf("w", "text")[:20]}).Write(t)
	WantRefusal(t, dir, tensor.ErrTruncated, "text_encoder/model.safetensors")
}
