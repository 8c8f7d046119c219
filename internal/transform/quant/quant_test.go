package quant

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/x448/float16"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/test/modeltest"
)

func dequantised(t *testing.T, m *model.Model) *model.Model {
	t.Helper()
	m, err := Dequantize(t.Context(), m)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestTheConfigGivesTheTypeAndLosesTheScheme(t *testing.T) {
	const top = `{"dtype": "bfloat16", `
	for _, c := range []struct {
		edits  []string
		dtype  tensor.DType
		config string
	}{
		{nil, tensor.BFloat16, `{"dtype":"bfloat16"}`},
		{[]string{top, `{"z": [-Infinity, NaN], "torch_dtype": "float16", `}, tensor.Float16,
			`{"z":[-Infinity,NaN],"torch_dtype":"float16"}`},
		{[]string{top, `{"dtype": "float8_e4m3fn", `}, tensor.Float32, `{"dtype":"float8_e4m3fn"}`},
		{[]string{top, `{"text_config": ` + top, "}\n", "}}"}, tensor.BFloat16, `{"text_config":{"dtype":"bfloat16"}}`},
	} {
		m := dequantised(t, scaledCase(t, "fp8-block", c.edits...))
		file, _ := m.SideFile("config.json")
		text, err := modeltest.ReadPart(m, file.Part())
		weight, _ := m.Find("a.weight")
		norm, _ := m.Find("norm.weight")
		if got := strings.Join(strings.Fields(string(text)), ""); err != nil || got != c.config ||
			weight.DType != c.dtype {
			t.Errorf("%q: got %s and %s (%v)", c.edits, weight.DType, got, err)
		}
		if norm.DType != tensor.Float32 || !values.Of(norm).IsMapped() {
			t.Errorf("%q: a plain tensor has changed", c.edits)
		}
	}
}

func TestADeclaringFileGoes(t *testing.T) {
	if _, found := dequantised(t, scaledCase(t, "modelopt-fp8")).SideFile("hf_quant_config.json"); found {
		t.Error("a loader would still expect codes")
	}
}

func TestALearnedScaleStays(t *testing.T) {
	m := dequantised(t, scaledCase(t, "fp8-tensor", "norm.weight", "attn.k_scale"))
	if _, found := m.Find("attn.k_scale"); !found {
		t.Error("a vector was taken for the scale of a KV cache")
	}
}

func TestMarkSaysWhatTheFlagWouldDo(t *testing.T) {
	for want, edits := range map[string][]string{"add --dequantize": nil,
		"marlin-24": {"pack-quantized", "marlin-24"}, "cannot tell": {"{", "["}} {
		m, err := Mark("")(t.Context(), scaledCase(t, "ct-int4", edits...))
		if err != nil || !strings.Contains(strings.Join(m.Notes(), "\n"), want) {
			t.Fatalf("got %q (%v), want %s", m.Notes(), err, want)
		}
		if code := m.Facts().Codes["a.weight_packed"]; edits == nil &&
			(code.Weight != "a.weight" || !code.Packed || code.Values(t.Context()).Elements() != 6*96) {
			t.Errorf("got %+v", code)
		}
	}
}

func TestUndeclaredCodesTakeNoArithmetic(t *testing.T) {
	_, err := Mark("--dtype")(t.Context(), scaledCase(t, "fp8-block", "quantization_config", "other"))
	if err == nil || !strings.Contains(err.Error(), "--dtype would corrupt") {
		t.Errorf("got %v", err)
	}
}

func TestALaterCompressedTensorsIsRefused(t *testing.T) {
	_, err := Dequantize(t.Context(), scaledCase(t, "ct-int4", `"format":`, `"version": "1.0.0", "format":`))
	if err == nil || !strings.Contains(err.Error(), `"version" is "1.0.0"`) {
		t.Errorf("got %v", err)
	}
}

func TestGGUFBlocksNeedNoConfig(t *testing.T) {
	stored := modeltest.MustOpen(t, fixture.Path("gguf/types-little.gguf"))
	before, _ := stored.Find("q8_0")
	blocks, _ := modeltest.ReadPart(stored, &before.Parts[0])
	var want []byte
	for block := range slices.Chunk(blocks, 34) {
		scale := float16.Frombits(binary.LittleEndian.Uint16(block)).Float32()
		for _, code := range block[2:] {
			want = binary.LittleEndian.AppendUint32(want, math.Float32bits(float32(int8(code))*scale))
		}
	}
	m := dequantised(t, stored)
	after, _ := m.Find("q8_0")
	if got, err := modeltest.ReadPart(m, &after.Parts[0]); err != nil || len(want) != 5*64*4 ||
		!slices.Equal(got, want) {
		t.Errorf("got %s %x (%v), want %x", after.DType, got, err, want)
	}
}

func TestQuantisedLayoutsNeedNoConfig(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range fixture.Cases(t) {
		if !strings.HasPrefix(c.Name, "quantized/") {
			continue
		}
		stored := modeltest.MustOpen(t, c.Source)
		m, err := Dequantize(t.Context(), stored)
		if err != nil {
			t.Errorf("%s: %v", c.Name, err)
			continue
		}
		for _, answer := range c.Tensors {
			if before, _ := stored.Find(answer.Name); answer.Float32 != "" && values.IsQuantised(before) {
				after, _ := m.Find(answer.Name)
				data, err := m.Store().ReadAll(t.Context(), values.Of(after), 1<<30)
				seen[before.Layout] = true
				if err != nil || after.Layout != tensor.Dense ||
					fixture.SHA256(data) != answer.Float32 {
					t.Errorf("%s: %s is %s %s with other values (%v)",
						c.Name, answer.Name, after.Layout, after.DType, err)
				}
			}
		}
	}
	if len(seen) != 4 {
		t.Errorf("only these layouts were tried: %v", seen)
	}
}
