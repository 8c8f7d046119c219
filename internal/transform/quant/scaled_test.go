package quant

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform"
)

// scaledCase opens a case of testdata/scaled. Each pair of edits replaces text in its JSON files, or renames a tensor;
// to "" removes it.
func scaledCase(t *testing.T, name string, edits ...string) *model.Model {
	t.Helper()
	dir := fixture.Path("scaled/" + name)
	m, files := modeltest.MustOpen(t, dir+"/model.safetensors"), map[string]string{}
	paths, _ := filepath.Glob(dir + "/*.json")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		files[filepath.Base(path)] = string(text)
	}
	header := *m.Header()
	header.Tensors = slices.Clone(header.Tensors)
	for edit := range slices.Chunk(edits, 2) {
		i := slices.IndexFunc(header.Tensors, func(t tensor.Tensor) bool { return t.Name == edit[0] })
		found := i >= 0
		if found {
			header.Tensors[i].Name = edit[1]
		}
		for name, text := range files {
			found = found || strings.Contains(text, edit[0])
			files[name] = strings.ReplaceAll(text, edit[0], edit[1])
		}
		if !found {
			t.Fatalf("%s has no %s", name, edit[0])
		}
	}
	header.Tensors = slices.DeleteFunc(header.Tensors, func(t tensor.Tensor) bool { return t.Name == "" })
	change := model.Change{Header: &header}
	for name, text := range files {
		change.Put = append(change.Put, model.SideFile{Path: name, File: source.Made(name, []byte(text))})
	}
	return m.Derive(change)
}

// wantWeights compares all values before they are rounded, and reads them in pieces that start anywhere.
func wantWeights(t *testing.T, got, want *model.Model) {
	t.Helper()
	same := func(a, b tensor.Tensor) bool { return a.Name == b.Name && slices.Equal(a.Shape, b.Shape) }
	if !slices.EqualFunc(got.Header().Tensors, want.Header().Tensors, same) {
		t.Fatalf("got %v, want %v", got.Header().Tensors, want.Header().Tensors)
	}
	read := func(m *model.Model, i int, piece int64) []float32 {
		reader, err := m.Store().Open(t.Context(), array.Cast(transform.Exact(&m.Header().Tensors[i]), tensor.Float32))
		if err != nil {
			t.Fatal(err)
		}
		defer reader.Close()
		all := make([]float32, reader.Elements())
		for first := int64(0); first < reader.Elements(); first += piece {
			if err := array.Elements(t.Context(), reader, all[first:min(first+piece, reader.Elements())],
				first); err != nil {
				t.Fatal(err)
			}
		}
		return all
	}
	for i, each := range want.Header().Tensors {
		for _, piece := range []int64{37, 1 << 20} {
			if values, wanted := read(got, i, piece), read(want, i, 1<<20); !slices.Equal(values, wanted) {
				t.Errorf("%s in pieces of %d: got %v, want %v", each.Name, piece, values, wanted)
			}
		}
	}
}

func TestScaledWeightsAreTheLibrarys(t *testing.T) {
	cases := [][]string{
		{"fp8-block", `"dequantize": false`, `"weight_per_tensor": false, "act_per_tensor": false`},
		{"ct-early", "quantization_config", "compression_config", "compressed-tensors", "sparseml"},
		{"ct-int4", `"Linear"`, `"re:renamed"`},
		{"ct-mixed", "re:od+$", "re:(?!x)od+$"},
		{"ct-mixed", "[4, 8]", `"4x8"`},
		{"modelopt-nvfp4", `"quant_method"`, `"quant_library"`},
	}
	folders, err := os.ReadDir(fixture.Path("scaled"))
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		cases = append(cases, []string{folder.Name()})
	}
	for _, c := range cases {
		t.Run(c[0], func(t *testing.T) {
			m, err := Dequantize(t.Context(), scaledCase(t, c[0], c[1:]...))
			if err != nil {
				t.Fatal(err)
			}
			wantWeights(t, m, modeltest.MustOpen(t, fixture.Path("scaled/"+c[0]+"/expected.safetensors")))
		})
	}
}

func TestScaledRefusalsNameTheCause(t *testing.T) {
	for _, c := range [][]string{ // the words, the case, its edits
		{"hqq", "fp8-block", `"quant_method": "fp8"`, `"quant_method": "hqq"`},
		{"novelty", "fp8-block", `"dequantize"`, `"novelty"`},
		{"weight_scale_semantics", "fp8-block", `"dequantize": false`,
			`"bits": 8, "weight_scale_semantics": "inverse"`},
		{"e5m2", "fp8-deepseek-v4", "e4m3", "e5m2"},
		{"weight_block_size", "fp8-block", "[8, 16]", "[8, 0]"},
		{"weight_block_size", "fp8-block", `"dequantize": false`, `"weight_per_tensor": true`},
		{`"a.weight": its scales have the shape [3, 3], but the config makes that [1, 1]`,
			"fp8-block", "[8, 16]", "null"},
		// as many scales, in another grid
		{`"wq.weight": its scales have the shape [2, 2]`, "fp8-deepseek-v4", "[8, 16]", "[4, 32]"},
		{`lacks "a.weight_scale_inv"`, "fp8-block", "a.weight_scale_inv", ""},
		{"a.weight_scale_inv", "fp8-block", "a.weight", ""},
		{"up_proj_scale_inv", "fp8-block", "experts.up_proj", ""},
		{"hf.weight_scale", "fp8-tensor", "hf.activation_scale", "hf.weight_scale"},
		{"experts.0.w1", "fp8-deepseek-v4", "fp4", "fp8"},
		{"--config", "fp8-block", "quantization_config", "other"},
		{"--config", "fp8-deepseek-v4", "quantization_config", "other"},
		{"--config", "gpt-oss", "quantization_config", "other"},
		{`lacks "experts.down_proj_scales"`, "gpt-oss", "experts.down_proj_scales", ""},
		{"down_proj_scales", "gpt-oss", "experts.down_proj_blocks", ""},

		{"marlin-24", "ct-int4", "pack-quantized", "marlin-24"},
		{`"dense"`, "ct-int4", "pack-quantized", "dense"},
		{"sparse-24-bitmask", "ct-early", "dense", "sparse-24-bitmask"},
		{"transform_config", "ct-int4", `"transform_config": {}`,
			`"transform_config": {"config_groups": {"v": {"type": "hadamard"}}}`},
		{"token", "ct-int4", `"group"`, `"token"`},
		{`"dynamic" is true`, "ct-int4", `"dynamic": false`, `"dynamic": true`},
		{`type "float"`, "ct-int4", `"int"`, `"float"`},
		{"num_bits of 16", "ct-int4", `"num_bits": 4`, `"num_bits": 16`},
		{"codes of 8 bits", "ct-int4", `"num_bits": 4`, `"num_bits": 8`},
		{"group_size of 33", "ct-int4", `"group_size": 32`, `"group_size": 33`},
		{"the config makes that [6, 6]", "ct-int4", `"group_size": 32`, `"group_size": 16`},
		{`lacks "a.weight_zero_point"`, "ct-int4", `"symmetric": true`, `"symmetric": false`},
		{"says symmetric", "ct-early", `"symmetric": false`, `"symmetric": true`},
		{`lacks "unset.weight_g_idx"`, "ct-early", "unset.weight_g_idx", ""},
		{`lacks "a.weight_shape"`, "ct-int4", "a.weight_shape", ""},
		{`lacks "a.weight_scale"`, "ct-int4", "a.weight_scale", ""},
		{"weight_shape is [3, 21]", "ct-mixed", "asym.weight_shape", "", "whole.weight_shape",
			"asym.weight_shape", "whole.weight_packed", "", "whole.weight_scale", "", "whole.weight_zero_point", ""},
		{`lacks "nvfp4.weight_global_scale"`, "ct-mixed", "nvfp4.weight_global_scale", ""},
		{"ignore", "ct-int4", "lm_head", "a"},
		{"ignore", "ct-mixed", "re:.*gate$", "re:mx"},
		{"fits none", "ct-mixed", `["asym"]`, `["other"]`},
		{"fits several", "ct-mixed", `["block"]`, `["Conv1D"]`, `"group_0"`,
			`"x": {"targets": ["Dense"], "format": "float-quantized",
			"weights": {"type": "float", "strategy": "block", "block_structure": [3, 7]}}, "group_0"`},

		{"W4A16_AWQ", "modelopt-fp8", `"quant_algo": "FP8"`, `"quant_algo": "W4A16_AWQ"`},
		{"NVFP4_AWQ", "modelopt-mixed", "NVFP4", "NVFP4_AWQ"},
		{"where [float8_e4m3fn] is expected", "modelopt-mixed", "NVFP4", "FP8", "experts.0.w1.weight_scale_2", ""},
		{"num_bits", "modelopt-nvfp4", "NVFP4", "FP8"},
		{"stacked experts", "modelopt-mixed", "a.weight", "a.up_proj", "a.weight_scale", "a.up_proj_weight_scale"},
		{"quantized_layers", "modelopt-mixed", `"experts"`, `"other"`},
		{"a.pre_quant_scale", "modelopt-nvfp4", "a.input_scale", "a.pre_quant_scale"},
		{`lacks "a.weight_scale_2"`, "modelopt-nvfp4", "a.weight_scale_2", ""},
		{"the config makes that [6, 2]", "modelopt-nvfp4", `"group_size": 16`, `"group_size": 32`},
	} {
		if _, err := Dequantize(t.Context(), scaledCase(t, c[1], c[2:]...)); err == nil ||
			!strings.Contains(err.Error(), c[0]) {
			t.Errorf("%q: got %v, want %s", c[1:], err, c[0])
		}
	}
}
