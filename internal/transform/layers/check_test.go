package layers_test

import (
	"fmt"
	"strings"
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/recipe"
	"tensorfs/internal/test/modeltest"
)

// stacks returns a safetensors file with that many layers in each stack. Each tensor holds its own name.
func stacks(lengths map[string]int) []byte {
	pairs := []string{"norm.weight", "norm.weight"}
	for stack, length := range lengths {
		for i := range length {
			name := fmt.Sprintf("%s.%d.weight", stack, i)
			pairs = append(pairs, name, name)
		}
	}
	return modeltest.ShardOf(pairs...)
}

func folderOf(t *testing.T, config string, lengths map[string]int) string {
	return modeltest.Files{"config.json": []byte(config), "model.safetensors": stacks(lengths)}.Write(t)
}

func open(t *testing.T, source string, flags ...string) (*model.Model, error) {
	t.Helper()
	r, err := recipe.Parse(flags)
	if err != nil {
		return nil, err
	}
	m, err := r.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
	if err == nil {
		t.Cleanup(func() { m.Close() })
	}
	return m, err
}

// unreadable returns the paths of the side files that give an error.
func unreadable(t *testing.T, source, flags string) string {
	t.Helper()
	m, err := open(t, source, strings.Fields(flags)...)
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, file := range m.SideFiles() {
		if file.Err != nil {
			paths = append(paths, file.Path)
		}
	}
	return strings.Join(paths, " ")
}

func TestAConfigThatCountsRemovedLayersCannotBeRead(t *testing.T) {
	llama := folderOf(t, `{"num_hidden_layers": 4, "max_window_layers": 2}`, map[string]int{"model.layers": 4})
	three := " --config=" + modeltest.TextFiles(map[string]string{"config.json": `{"num_hidden_layers": 3}`}).Write(t)
	vision := folderOf(t, `{"text_config": {"num_hidden_layers": 3}, "vision_config": {"depth": 4}}`,
		map[string]int{"model.layers": 3, "visual.blocks": 4})
	t5 := folderOf(t, `{"num_layers": 3}`, map[string]int{"encoder.block": 3, "decoder.block": 3})
	predicting := folderOf(t, `{"num_hidden_layers": 2}`, map[string]int{"model.layers": 4})
	trained := folderOf(t, `{"n_layer": 3}`, map[string]int{"model.h": 3, "ema.h": 3, "optimizer.state": 9})
	unknown := folderOf(t, `{}`, map[string]int{"blocks": 3})
	for _, c := range []struct {
		source, flags string
		isRefused     bool
	}{
		{llama, "--drop=model.layers.[23].* --set=num_hidden_layers=2", true},
		{llama, "--drop=model.layers.0.*", true},
		{llama, "--only=norm.*", true},
		{llama, `--rename=layers\.3=layers.7`, true},
		{llama, "--drop=model.layers.1.*" + three, true},
		{llama, "--drop=norm.*", false},
		{llama, `--rename=^model\.=`, false},
		{llama, "--drop=model.layers.3.*" + three, false},
		{llama, `--drop=model.layers.1.* --rename=layers\.3=layers.1` + three, false},
		{vision, "--drop=visual.*", true},
		{vision, "--drop=model.layers.2.*", true},
		{vision, "--drop=visual.blocks.3.*", true},
		{vision, "--drop=visual.*" + three, false},
		{t5, "--drop=decoder.block.2.*", true},
		{predicting, "--drop=model.layers.3.*", false},
		{predicting, "--drop=model.layers.[23].*", false},
		{predicting, "--drop=model.layers.[123].*", true},
		{trained, `--only=model.* --rename=^model\.=`, false},
		{trained, "--drop=optimizer.state.4.*", false},
		{trained, "--drop=model.h.2.*", true},
		{unknown, "--drop=blocks.2.*", true},
	} {
		if got := unreadable(t, c.source, c.flags); (got == "config.json") != c.isRefused {
			t.Errorf("%s: the unreadable files are %q", c.flags, got)
		}
	}
}

func TestEachComponentOfAPipelineIsChecked(t *testing.T) {
	pipeline := modeltest.Files{
		"model_index.json":       []byte(`{"text": ["transformers", "T"], "unet": ["diffusers", "U"]}`),
		"text/config.json":       []byte(`{"num_hidden_layers": 2}`),
		"text/model.safetensors": stacks(map[string]int{"layers": 2}),
		"unet/config.json":       []byte(`{"down_block_types": ["a", "b"]}`),

		"unet/diffusion_pytorch_model.safetensors": stacks(map[string]int{"down_blocks": 2}),
	}.Write(t)
	for flags, want := range map[string]string{
		"--drop=text/layers.1.*":      "text/config.json",
		"--drop=unet/down_blocks.1.*": "unet/config.json",
		"--only=unet/*":               "",
	} {
		if got := unreadable(t, pipeline, flags); got != want {
			t.Errorf("%s: the unreadable files are %q, want %q", flags, got, want)
		}
	}
}
