package e2e

import (
	"bytes"
	endian "encoding/binary"
	"encoding/json"
	"fmt"
	"image/png"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"tensorfs/internal/test/fixture"
)

var recipeBlock = regexp.MustCompile("(?s)\n## ([^\n]+)\n\n```sh\n(.*?)```")

type recipeCase struct {
	swap   string // a command that changes the files first
	status int
	output string // a regular expression
	image  string
	llama  bool // whether the recipe needs base/ and adapter/
}

var recipeCases = map[string][]recipeCase{
	"Merge a LoRA":        {{llama: true, status: 1, output: `model\.layers\.0\.self_attn\.q_proj\.weight`}},
	"Ship a GGUF":         {{llama: true, status: 1, output: `(?s) model\.layers\.\d+\n.*bits per weight`}},
	"Prune layers":        {{llama: true, output: `"num_hidden_layers": ?23\b`}},
	"Work in a container": {{llama: true, output: `"name": ?"model\.norm\.weight"`}},
	"Look at some values": {{output: `(?s)\[128, 4\].*\b400\.25\b.*\b411\.25\b[\s\]]*$`}},
	"Find the NaN": {
		{status: 1,
			output: `^{"name":"model.layers.1.mlp.weight","nan":1,"inf":0,"first_nonfinite":\[5,2\]}\ntensorfs: `},
		{swap: "cp model.safetensors diverged.safetensors", output: `^$`},
	},
	"Draw a heat map":                 {{status: 1, image: "heat.png"}},
	"See what a quantisation changed": {{status: 1, output: `(?s)layers\.0\.mlp\.weight.* 0\.25 .*embed\.weight`}},
	"Check that a download is whole": {
		{output: `1 tensor`},
		{swap: "LC_ALL=C sed -i s/payload/paylord/ download.zt", status: 1, output: `weight`},
		{swap: "truncate -s -20 download.zt", status: 3, output: `download\.zt`},
	},
	"See where the size goes": {{output: `model\.layers\S* .*\b96\b`}},
	"Gate a CI job": {
		{output: `Equal: 3 tensors`},
		{swap: "cp diverged.safetensors model.safetensors", status: 1, output: `first NaN or Inf at \[5, 2\]`},
	},
}

func TestRecipes(t *testing.T) {
	for _, program := range []string{"jq", "curl"} {
		_, err := exec.LookPath(program)
		need(t, err == nil, program)
	}
	page, err := os.ReadFile("../../../docs/recipes.md")
	check(t, err)
	blocks := recipeBlock.FindAllStringSubmatch(string(page), -1)
	fences := bytes.Count(page, []byte("```sh"))
	if len(blocks) != len(recipeCases) || fences != len(blocks) {
		t.Fatalf("found %d recipes and %d shell blocks, and %d are tested", len(blocks), fences, len(recipeCases))
	}
	t.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH"))
	t.Setenv("no_proxy", "127.0.0.1")
	for _, block := range blocks {
		title, script := block[1], block[2]
		if recipeCases[title] == nil {
			t.Errorf("%q has no test", title)
		}
		for _, want := range recipeCases[title] {
			t.Run(title, func(t *testing.T) { runRecipe(t, script, want) })
		}
	}
}

func runRecipe(t *testing.T, script string, want recipeCase) {
	dir := t.TempDir()
	if want.llama {
		writeRecipeLlama(t, dir)
	}
	t.Chdir(dir)
	writeRecipeModels(t)
	succeed(t, "bash", "-c", want.swap)
	const stopServer = "trap 'kill $! 2>/dev/null || true' EXIT\n" // in case the recipe fails before it does so
	got := run(t, "bash", "-e", "-o", "pipefail", "-c", stopServer+script)
	output := got.stdout + got.stderr
	if got.status != want.status || !regexp.MustCompile(want.output).MatchString(output) {
		t.Fatalf("got status %d, want %d and %s in:\n%s", got.status, want.status, want.output, output)
	}
	if want.image != "" {
		data, err := os.ReadFile(want.image)
		check(t, err)
		_, err = png.Decode(bytes.NewReader(data))
		check(t, err)
	}
}

func writeRecipeModels(t *testing.T) {
	const embed, first, second = "model.embed.weight", "model.layers.0.mlp.weight", "model.layers.1.mlp.weight"
	ramps := func() map[string][]float32 {
		model := map[string][]float32{
			embed: make([]float32, 512), first: make([]float32, 32), second: make([]float32, 64),
		}
		for _, values := range model {
			for i := range values {
				values[i] = float32(i) + 0.25
			}
		}
		return model
	}
	diverged, rounded := ramps(), ramps()
	diverged[second][5*4+2] = float32(math.NaN())
	for _, values := range rounded {
		for i := range values {
			values[i] = float32(i)
		}
	}
	fixture.Write(t, fourColumns(t, ramps()), "model.safetensors")
	fixture.Write(t, fourColumns(t, diverged), "diverged.safetensors")
	fixture.Write(t, fourColumns(t, rounded), "quantised.safetensors")
	fixture.Write(t, fixture.ZT(map[string]fixture.Blob{"weight": {Data: []byte("payload"), Digest: true}}),
		"download.zt")
}

// fourColumns returns a safetensors file of float32 matrices.
func fourColumns(t *testing.T, matrices map[string][]float32) []byte {
	shapes := map[string][]int{}
	for name, values := range matrices {
		shapes[name] = []int{len(values) / 4, 4}
	}
	return recipeFile(t, matrices, shapes)
}

// writeRecipeLlama writes base/, a narrow Llama of 30 layers with a tokenizer, and adapter/, a LoRA for it.
func writeRecipeLlama(t *testing.T, dir string) {
	const width, layers, vocabulary = 32, 30, 2048
	base := filepath.Join(dir, "base")
	check(t, os.CopyFS(base, os.DirFS("../../../testdata/tokenizers/smollm")))
	config := fmt.Sprintf(`{"model_type": "llama", "hidden_size": %[1]d, "intermediate_size": %[1]d,
"num_hidden_layers": %[2]d, "vocab_size": %[3]d, "num_attention_heads": 2, "rms_norm_eps": 1e-5,
"max_position_embeddings": 64, "tie_word_embeddings": true}`, width, layers, vocabulary)
	fixture.Write(t, []byte(config), base, "config.json")
	shapes := map[string][]int{"model.embed_tokens.weight": {vocabulary, width}, "model.norm.weight": {width}}
	linear := []string{"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}
	for layer := range layers {
		prefix := fmt.Sprintf("model.layers.%d.", layer)
		for _, norm := range []string{"input", "post_attention"} {
			shapes[prefix+norm+"_layernorm.weight"] = []int{width}
		}
		for _, module := range linear {
			shapes[prefix+module+"_proj.weight"] = []int{width, width}
		}
	}
	fixture.Write(t, sineWaves(t, shapes), base, "model.safetensors")

	const target = "base_model.model.model.layers.0.self_attn.q_proj."
	factors := map[string][]int{target + "lora_A.weight": {2, width}, target + "lora_B.weight": {width, 2}}
	fixture.Write(t, sineWaves(t, factors), dir, "adapter", "adapter_model.safetensors")
	fixture.Write(t, []byte(`{"peft_type": "LORA", "r": 2, "lora_alpha": 2}`), dir, "adapter", "adapter_config.json")
}

// sineWaves returns a safetensors file of float32 tensors whose values no quantisation keeps exactly.
func sineWaves(t *testing.T, shapes map[string][]int) []byte {
	tensors := map[string][]float32{}
	for name, shape := range shapes {
		count := 1
		for _, size := range shape {
			count *= size
		}
		for i := range count {
			tensors[name] = append(tensors[name], float32(math.Sin(float64(i))))
		}
	}
	return recipeFile(t, tensors, shapes)
}

// recipeFile returns a safetensors file of float32 tensors.
func recipeFile(t *testing.T, tensors map[string][]float32, shapes map[string][]int) []byte {
	var data bytes.Buffer
	entries := map[string]any{}
	for name, values := range tensors {
		start := data.Len()
		check(t, endian.Write(&data, endian.LittleEndian, values))
		entries[name] = map[string]any{
			"dtype": "F32", "shape": shapes[name], "data_offsets": []int{start, data.Len()},
		}
	}
	header, err := json.Marshal(entries)
	check(t, err)
	return append(append(endian.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data.Bytes()...)
}
