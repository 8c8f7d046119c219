package e2e

import (
	"bytes"
	endian "encoding/binary"
	"encoding/json"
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
}

var recipeCases = map[string][]recipeCase{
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
	_, err := exec.LookPath("jq")
	need(t, err == nil, "jq")
	page, err := os.ReadFile("../../../docs/recipes.md")
	check(t, err)
	blocks := recipeBlock.FindAllStringSubmatch(string(page), -1)
	if fences := bytes.Count(page, []byte("```")); len(blocks) != len(recipeCases) || fences != 2*len(blocks) {
		t.Fatalf("the page has %d recipes and %d fences, and %d are tested", len(blocks), fences, len(recipeCases))
	}
	t.Setenv("PATH", filepath.Dir(binary)+":"+os.Getenv("PATH"))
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
	t.Chdir(t.TempDir())
	writeRecipeModels(t)
	succeed(t, "bash", "-c", want.swap)
	got := run(t, "bash", "-e", "-o", "pipefail", "-c", script)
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
	var data bytes.Buffer
	entries := map[string]any{}
	for name, values := range matrices {
		start := data.Len()
		check(t, endian.Write(&data, endian.LittleEndian, values))
		entries[name] = map[string]any{
			"dtype": "F32", "shape": []int{len(values) / 4, 4}, "data_offsets": []int{start, data.Len()},
		}
	}
	header, err := json.Marshal(entries)
	check(t, err)
	return append(append(endian.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data.Bytes()...)
}
