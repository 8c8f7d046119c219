package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func writePipeline(t *testing.T, unet string) string {
	return modeltest.TextFiles(map[string]string{
		"model_index.json": `{"unet": ["diffusers", "UNet2DModel"], ` +
			`"text_encoder": ["transformers", "CLIPTextModel"], "scheduler": ["diffusers", "DDIMScheduler"]}`,
		"unet/config.json":                "{}",
		"text_encoder/config.json":        `{"dtype": "float32"}`,
		"scheduler/scheduler_config.json": "{}",
	}).With(modeltest.Files{
		"unet/diffusion_pytorch_model.safetensors": modeltest.ShardOf("a", unet, "b", "bias"),
		"text_encoder/model.safetensors":           modeltest.ShardOf("a", "text"),
	}).Under("p").Write(t) + "/p"
}

func TestTheLoadersFolderMirrorsAPipeline(t *testing.T) {
	source, out := writePipeline(t, "unet"), t.TempDir()
	m := mount(t, source, "--dtype", "float16")
	m.wantBytes("unet/a.bin", []byte("unet"))
	view := m.path(".tensorfs/safetensors")
	succeed(t, binary, "convert", source, out+"/", "--dtype", "float16", "--max-shard-size", "4")
	for _, folder := range []string{view, out} {
		succeed(t, binary, "diff", source, folder)
		succeed(t, binary, "diff", source+"/unet", folder+"/unet")
		succeed(t, "cmp", source+"/scheduler/scheduler_config.json", folder+"/scheduler/scheduler_config.json")
		succeed(t, "grep", "float16", folder+"/text_encoder/config.json")
	}
	r := run(t, binary, "diff", source, writePipeline(t, "tenu"))
	if r.status != 1 || !strings.Contains(r.stdout, "unet/a") {
		t.Errorf("got %+v", r)
	}
	wantFailure(t, run(t, binary, "convert", source, t.TempDir()+"/", "--rename", "^unet=other"),
		2, "other/a", "components")
	mount(t, filepath.Dir(source), "--all").wantBytes("p/text_encoder/a.bin", []byte("text"))
}

func TestAPipelineTakesEdits(t *testing.T) {
	source, edits := writePipeline(t, "unet"), t.TempDir()
	m := mount(t, source, "--overlay", edits, "--writable")
	fixture.Write(t, []byte("tenu"), m.path("unet/a.bin"))
	succeed(t, binary, "diff", m.path(".tensorfs/safetensors"), writePipeline(t, "tenu"))
}
