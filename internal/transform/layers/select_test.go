package layers_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model/config"
	"tensorfs/internal/test/modeltest"
)

func TestLayersAreKeptRepeatedAndRenumberedWithoutACopy(t *testing.T) {
	source := folderOf(t, `{"text_config": {"num_hidden_layers": 11, "num_nextn_predict_layers": 1}}`,
		map[string]int{"model.layers": 12, "visual.blocks": 1})
	m, err := open(t, source, "--layers=10,1-2", "--layers=1")
	if err != nil {
		t.Fatal(err)
	}
	modeltest.WantContents(t, m, map[string]string{
		"norm.weight": "norm.weight", "visual.blocks.0.weight": "visual.blocks.0.weight",
		"model.layers.0.weight": "model.layers.10.weight",
		"model.layers.1.weight": "model.layers.1.weight",
		"model.layers.2.weight": "model.layers.2.weight",
		"model.layers.3.weight": "model.layers.1.weight",
		"model.layers.4.weight": "model.layers.11.weight", // for multi-token prediction
	})
	repeated, _ := m.Find("model.layers.3.weight")
	if from := fmt.Sprint(m.Facts().From[repeated.Name]); repeated.Parts[0].File == nil ||
		from != "[model.layers.1.weight]" {
		t.Errorf("the repeated layer is %+v, from %s", repeated.Parts[0], from)
	}
}

func TestSelectionsThatCannotBeMeant(t *testing.T) {
	llama := folderOf(t, `{"num_hidden_layers": 4}`, map[string]int{"model.layers": 4})
	t5 := folderOf(t, `{"num_layers": 2}`, map[string]int{"encoder.block": 2, "decoder.block": 2})
	for _, c := range []struct{ source, flags, says string }{
		{llama, "--layers=0-4", "no layer 4; the model has 0-3"},
		{llama, "--layers=0-999999999", "no layer 4"},
		{llama, "--layers=0-3 --drop=*.2.*", "no layer 2; the model has 0-1,3"},
		{llama, "--layers=3-1", "rising range"},
		{llama, "--layers=0,,1", "neither a layer"},
		{llama, "--layers=-1", "neither a layer"},
		{llama, "--layers=0" + strings.Repeat(",0-3", 1024), "more than 4096"},
		{llama, "--layers=0 --only=norm.*", "no tensor has the name of a numbered layer"},
		{t5, "--layers=0", "several lists"},
	} {
		_, err := open(t, c.source, strings.Fields(c.flags)...)
		if !errors.Is(err, fault.ErrMisuse) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%.40s: got %v, want %q", c.flags, err, c.says)
		}
	}
}

// configAfter returns a model's config.json after these flags, on one line.
func configAfter(t *testing.T, source, flags string) (string, error) {
	t.Helper()
	m, err := open(t, source, strings.Fields(flags)...)
	if err != nil {
		t.Fatal(err)
	}
	settings, err := config.Read(t.Context(), m, config.Name)
	var whole config.Object
	whole.Set("whole", settings)
	return whole.Text("whole"), err
}

func TestTheConfigFollows(t *testing.T) {
	const four, three = `"num_hidden_layers":4`, `"num_hidden_layers":3`
	const sliding, full = `"sliding_attention"`, `"full_attention"`
	for _, c := range []struct{ flags, before, after string }{
		{"--layers=0-1", `{"n_layer":4,"n_head":4}`, `{"n_layer":2,"n_head":4}`},
		{"--layers=0-2 --drop=*.3.*", `{` + four + `}`, `{` + three + `}`},
		{"--layers=0-2", `{"text_config":{}}`, `{"text_config":{` + three + `}}`},
		{
			"--layers=0-2",
			`{` + four + `,"text_config":{` + four + `},"vision_config":{` + four + `}}`,
			`{` + three + `,"text_config":{` + three + `},"vision_config":{` + four + `}}`,
		},
		{
			"--layers=3,1,1",
			`{` + four + `,"layer_types":["a","b","c","d"],"windows":[1,2,3,4],"eos_token_id":[1,2,3,4]}`,
			`{` + three + `,"layer_types":["d","b","b"],"windows":[4,2,2],"eos_token_id":[1,2,3,4]}`,
		},
		{
			"--layers=3,1,1",
			`{` + four + `,"mlp_only_layers":[0,1],"hybrid_override_pattern":"M-*E","per_layer_config":{"03":{"a":1}}}`,
			`{` + three + `,"mlp_only_layers":[1,2],"hybrid_override_pattern":"E--","per_layer_config":{"0":{"a":1}}}`,
		},
		{
			"--layers=3,1,1",
			`{` + four + `,"linear_attn_config":{"kda_layers":[1,2,3],"full_attn_layers":[4]}}`,
			`{` + three + `,"linear_attn_config":{"kda_layers":[2,3],"full_attn_layers":[1]}}`,
		},
		{"--layers=1-3", `{` + four + `,"first_k_dense_replace":2}`, `{` + three + `,"first_k_dense_replace":1}`},
		{
			"--layers=1-3",
			`{"model_type":"gemma2",` + four + `}`,
			`{"model_type":"gemma2",` + three + `,"layer_types":[` + full + `,` + sliding + `,` + full + `]}`,
		},
		{"--layers=2,3,0", `{` + four + `,"attn_layer_period":2}`, `{` + three + `,"attn_layer_period":2}`},
		{
			"--layers=3,1,1",
			`{` + four + `,"quantization_config":{"ignore":["lm_head","model.layers.1.mlp","model.layers.2.mlp",` +
				`"visual.layers.2.mlp"],"model.layers.3.up":{"bits":8}}}`,
			`{` + three + `,"quantization_config":{"ignore":["lm_head","model.layers.1.mlp","model.layers.2.mlp",` +
				`"visual.layers.2.mlp"],"model.layers.0.up":{"bits":8}}}`,
		},
		{
			"--layers=2,3,0",
			`{` + four + `,"quantization_config":{"ignore":["re:.*layers\\.3\\.up","model.layers.1"]}}`,
			`{` + three + `,"quantization_config":{"ignore":["re:.*layers\\.1\\.up"]}}`,
		},
	} {
		got, err := configAfter(t, folderOf(t, c.before, map[string]int{"model.layers": 4}), c.flags)
		if err != nil || got != c.after {
			t.Errorf("%s\n got %s\nwant %s\n%v", c.flags, got, c.after, err)
		}
	}
}

func TestAConfigThatCannotFollowCannotBeRead(t *testing.T) {
	for setting, says := range map[string]string{
		`"attn_layer_period": 2`:                                     "attn_layer_period",
		`"first_k_dense_replace": 1`:                                 "no longer come first",
		`"scale_attn_by_inverse_layer_idx": true`:                    "scale_attn_by_inverse_layer_idx",
		`"hidden_size_per_layer_input": 256`:                         "number of layers",
		`"indexer_types": ["full", "shared", "full", "full"]`:        "must still follow layer 0",
		`"unheard_of_layers": [1]`:                                   "unheard_of_layers",
		`"model_type": "modernbert"`:                                 "lacks layer_types",
		`"quantization_config": {"ignore": ["re:layers\\.[01]\\."]}`: "picks layers",
	} {
		source := folderOf(t, `{"num_hidden_layers": 4, `+setting+`}`, map[string]int{"model.layers": 4})
		_, err := configAfter(t, source, "--layers=1,0")
		if !errors.Is(err, tensor.ErrUnsupported) || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want %q", setting, err, says)
		}
		if _, err := configAfter(t, source, "--layers=0-3"); err != nil {
			t.Errorf("%s: keeping all layers gave %v", setting, err)
		}
	}
}

func TestALayerWithModulesOfItsOwnMustKeepItsNumber(t *testing.T) {
	source := modeltest.Files{
		"config.json": []byte(`{"num_layers": 3}`),
		"model.safetensors": modeltest.ShardOf(
			"block.0.bias_table.weight", "t", "block.0.q.weight", "0", "block.1.q.weight", "1",
			"block.2.q.weight", "2"),
	}.Write(t)
	for flags, isRefused := range map[string]bool{"--layers=0,2,2,1": false, "--layers=1-2": true,
		"--layers=0,0": true} {
		if _, err := configAfter(t, source, flags); (err != nil) != isRefused {
			t.Errorf("%s: got %v", flags, err)
		}
	}
}

func TestAListThatRunsBesideTheLayersIsNoticed(t *testing.T) {
	source := folderOf(t, `{"num_hidden_layers": 4}`, map[string]int{"model.layers": 4, "model.queries": 4})
	if _, err := configAfter(t, source, "--layers=1-3"); err == nil || !strings.Contains(err.Error(), "model.queries") {
		t.Errorf("got %v", err)
	}
}
