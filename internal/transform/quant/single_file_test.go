package quant

import (
	"testing"

	"tensorfs/internal/model"
	"tensorfs/internal/test/modeltest"
	"tensorfs/internal/transform"
)

// float8 holds 1, 2, -2 and 4.
var float8 = stored{"F8_E4M3", []int{2, 2}, []byte{0x38, 0x40, 0xc0, 0x48}}

func TestComfyUIsThreeForms(t *testing.T) {
	const settings = `{"format": "float8_e4m3fn", "full_precision_matrix_mult": true}`
	base := tensors{"model.a.weight": float8, "text.weight": float8}
	newer := base.with(tensors{"model.a.weight_scale": scalar(0.5), "model.a.input_scale": scalar(9)})
	for name, file := range map[string]handMade{
		"marker": {tensors: base.with(tensors{
			"model.a.scale_weight": scalar(0.5), "model.a.scale_input": scalar(9),
			"model.scaled_fp8": zeros("F8_E4M3", 2),
		})},
		"tensor": {tensors: newer.with(tensors{"model.a.comfy_quant": text(settings)})},
		"header": {tensors: newer, metadata: map[string]string{comfyHeaderKey: `{"layers": {"a": ` + settings + `}}`}},
	} {
		t.Run(name, func(t *testing.T) {
			m := dequantised(t, file.open(t))
			wantValues(t, m, map[string][]float32{"model.a.weight": {0.5, 1, -1, 2}, "text.weight": {1, 2, -2, 4}})
			if m.Header().Metadata[comfyHeaderKey] != nil {
				t.Error("ComfyUI would still expect codes")
			}
			if _, err := Mark("--dtype")(t.Context(), file.open(t)); err == nil {
				t.Error("--dtype casts the codes")
			}
		})
	}
}

func TestAPipelinesComponentLosesItsDeclaration(t *testing.T) {
	component := handMade{
		tensors:  tensors{"a.weight": float8, "a.weight_scale": scalar(2)},
		metadata: map[string]string{comfyHeaderKey: `{"layers": {"a": "float8_e4m3fn"}}`, "kept": "x"},
	}
	pipeline := modeltest.MustOpen(t, modeltest.Files{
		"model_index.json":       []byte(`{"_class_name": "P", "unet": ["diffusers", "UNet2DModel"]}`),
		"unet/config.json":       []byte(`{}`),
		"unet/model.safetensors": component.encode(t),
	}.Write(t)+"/model_index.json")
	m, err := transform.ByComponent(Dequantize)(t.Context(), pipeline)
	if err != nil {
		t.Fatal(err)
	}
	wantValues(t, m, map[string][]float32{"unet/a.weight": {2, 4, -4, 8}})
	if metadata := m.Header().Metadata; len(metadata) != 1 || metadata["unet/kept"] != "x" {
		t.Errorf("got the metadata %v", metadata)
	}
}

func TestOtherFormatsOfComfyUIAreRefused(t *testing.T) {
	for settings, words := range map[string]string{
		`{"format": "nvfp4"}`:                          "swizzled",
		`{"format": "int8_tensorwise"}`:                "int8_tensorwise",
		`{"format": "float8_e5m2"}`:                    "is expected",
		`{"format": "float8_e4m3fn", "convrot": true}`: "convrot",
	} {
		file := handMade{tensors: tensors{"a.weight": float8, "a.weight_scale": scalar(1),
			"a.comfy_quant": text(settings)}}
		wantRefused(t, file.open(t), words)
	}
}

func TestASecondScaleOfComfyUIIsRefusedByItsFormat(t *testing.T) {
	for format, words := range map[string]string{"nvfp4": "swizzled", "float8_e4m3fn": "no use for"} {
		file := handMade{tensors: tensors{"a.weight": float8, "a.weight_scale": scalar(1),
			"a.weight_scale_2": scalar(2), "a.comfy_quant": text(`{"format": "` + format + `"}`)}}
		wantRefused(t, file.open(t), words)
	}
}

func nf4File(t *testing.T) *model.Model {
	table := make([]float32, 16)
	for i := range table {
		table[i] = float32(i)
	}
	return handMade{tensors: tensors{
		"mlp.c_fc.weight":                               {"U8", []int{2, 1}, []byte{0x12, 0x3f}},
		"mlp.c_fc.weight.absmax":                        {"F32", []int{2}, []float32{1, 10}},
		"mlp.c_fc.weight.quant_map":                     {"F32", []int{16}, table},
		"mlp.c_fc.weight.quant_state.bitsandbytes__nf4": text(`{"quant_type": "nf4", "blocksize": 2, "shape": [2, 2]}`),
		"t5.weight":                                     float8,
	}}.open(t)
}

func TestNF4InOneFile(t *testing.T) {
	want := map[string][]float32{"mlp.c_fc.weight": {1, 2, 30, 150}, "t5.weight": {1, 2, -2, 4}}
	wantValues(t, dequantised(t, nf4File(t)), want)
}
