package e2e

import (
	"bytes"
	bin "encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats"
	"tensorfs/internal/test/fixture"
)

const (
	ggmlQ80   = 8
	ggmlNVFP4 = 40
	ggmlF8    = 43
)

func float32Bytes(values ...float32) []byte {
	data, _ := bin.Append(nil, bin.LittleEndian, values)
	return data
}

// scaledGGUF returns a file whose weights have factors, and the weights' true values by name.
func scaledGGUF(t *testing.T) (string, map[string][]byte) {
	// Four scales of 2, and then codes for 1 in the low nibbles and for -6 in the high ones.
	block := slices.Concat(bytes.Repeat([]byte{0x40}, 4), bytes.Repeat([]byte{0xf2}, 32))
	row := func(factor float32) []byte {
		low, high := bytes.Repeat(float32Bytes(2*factor), 8), bytes.Repeat(float32Bytes(-12*factor), 8)
		return bytes.Repeat(slices.Concat(low, high), 4)
	}
	file := fixture.GGUF(map[string]any{"general.architecture": "qwen3moe", "qwen3moe.expert_count": uint32(2)},
		fixture.GGUFTensor{Name: "blk.0.attn_q.weight", Type: ggmlNVFP4, Shape: []int64{1, 64}, Data: block},
		fixture.GGUFTensor{Name: "blk.0.attn_q.scale", Shape: []int64{1}, Data: float32Bytes(0.25)},
		fixture.GGUFTensor{Name: "blk.0.attn_q.input_scale", Shape: []int64{1}, Data: float32Bytes(7)},
		fixture.GGUFTensor{Name: "blk.0.attn_v.weight", Type: ggmlF8, Shape: []int64{1, 2}, Data: []byte{0x38, 0xc0}},
		fixture.GGUFTensor{Name: "blk.0.attn_v.scale", Shape: []int64{1}, Data: float32Bytes(0.3)},
		fixture.GGUFTensor{
			Name: "blk.0.ffn_up_exps.weight", Type: ggmlNVFP4, Shape: []int64{2, 1, 64}, Data: slices.Repeat(block, 2),
		},
		fixture.GGUFTensor{Name: "blk.0.ffn_up_exps.scale", Shape: []int64{2}, Data: float32Bytes(0.5, 8)},
	)
	return fixture.Write(t, file, t.TempDir(), "m.gguf"), map[string][]byte{
		"blk.0.attn_q.weight":      row(0.25),
		"blk.0.attn_v.weight":      float32Bytes(0.3, -0.6),
		"blk.0.ffn_up_exps.weight": slices.Concat(row(0.5), row(8)),
	}
}

func wantFloat32(t *testing.T, want []byte, args ...string) {
	t.Helper()
	if got := succeed(t, binary, append([]string{"cat", "--float32"}, args...)...); got != string(want) {
		t.Errorf("%q: got %x, want %x", args, got, want)
	}
}

func TestAGGUFsFactorsAreAppliedOnceByEveryCommand(t *testing.T) {
	source, weights := scaledGGUF(t)
	for _, flags := range [][]string{nil, {"--dequantize"}, {"--dtype", "float32"}, {"--average", source}} {
		sources := []string{source}
		for _, name := range []string{"out.gguf", "out.safetensors", "out.zt"} {
			out := filepath.Join(t.TempDir(), name)
			succeed(t, binary, append([]string{"convert", source, out}, flags...)...)
			sources = append(sources, out)
			if listed := succeed(t, binary, "ls", out); flags != nil && strings.Contains(listed, "scale") {
				t.Errorf("%q leaves a factor for a loader to apply again: %s", flags, listed)
			}
		}
		for _, each := range sources {
			for name, want := range weights {
				wantFloat32(t, want, each, name)
			}
		}
	}
	const q = "blk.0.attn_q.weight"
	wantFloat32(t, weights[q], source, q, "--drop", "*.scale")
	wantFloat32(t, weights[q], source, "w", "--only", q, "--rename", "^.*$=w")
	wantFloat32(t, weights["blk.0.ffn_up_exps.weight"][256:], source, "--hf-names",
		"model.layers.0.mlp.experts.1.up_proj.weight")
	edits := t.TempDir()
	fixture.Write(t, float32Bytes(2), edits, "blk.0.attn_v.scale.bin")
	wantFloat32(t, float32Bytes(2, -4), source, "blk.0.attn_v.weight", "--overlay", edits)
	wantOutput(t, `"min": -96`, "stats", "--json", source)
	wantOutput(t, "0.3 -0.6", "cat", "--text", source, "blk.0.attn_v.weight")

	stored, err := os.ReadFile(source)
	check(t, err)
	other := fixture.Write(t, bytes.Replace(stored, float32Bytes(0.25), float32Bytes(0.75), 1), t.TempDir(), "m.gguf")
	if r := run(t, binary, "diff", source, other, "--only", q); r.status != 1 {
		t.Errorf("the same blocks with another factor: %+v", r)
	}

	m, err := formats.Open(source, nil)
	check(t, err)
	defer m.Close()
	weight, err := m.Tensor(q)
	check(t, err)
	if got, err := weight.Float32(); err != nil || !bytes.Equal(float32Bytes(got...), weights[q]) {
		t.Errorf("the library gives %v (%v)", got, err)
	}
}

func TestAGGUFsFactorsReachTheViewsAndACopy(t *testing.T) {
	source, weights := scaledGGUF(t)
	m, copied := mount(t, source), t.TempDir()
	succeed(t, "sh", "-c", `cp "$0"/*.* "$1"`, m.root, copied)
	for name, want := range weights {
		m.wantBytes(".tensorfs/float32/"+name+".bin", want)
		wantFloat32(t, want, copied, name)
		if !bytes.HasSuffix(m.read(".tensorfs/npy/"+name+".npy"), want) {
			t.Errorf("the .npy of %s lacks the factor", name)
		}
	}
	wantFailure(t, run(t, binary, "cat", "--float32", copied+"/blk.0.attn_q.weight.bin"), 3, "blk.0.attn_q.scale")
}

func TestAGGUFIsNotWrittenWithoutItsFactors(t *testing.T) {
	source, _ := scaledGGUF(t)
	out := filepath.Join(t.TempDir(), "out.gguf")
	for _, flags := range [][]string{{"--drop", "*q.scale"}, {"--rename", "attn_q.weight=attn_k.weight"}} {
		wantFailure(t, run(t, binary, append([]string{"convert", source, out}, flags...)...), 2, "blk.0.attn_q.scale")
	}
	succeed(t, binary, "convert", source, out, "--rename", "attn_q=attn_k")
}

func TestALearnedScaleInAGGUFStays(t *testing.T) {
	source := fixture.Write(t, fixture.GGUF(nil,
		fixture.GGUFTensor{Name: "blk.0.ffn_gate_inp.weight", Shape: []int64{1, 1}, Data: float32Bytes(3)},
		fixture.GGUFTensor{Name: "blk.0.ffn_gate_inp.scale", Shape: []int64{1}, Data: float32Bytes(5)},
	), t.TempDir(), "m.gguf")
	wantFloat32(t, float32Bytes(3), source, "blk.0.ffn_gate_inp.weight", "--dequantize")
	wantFloat32(t, float32Bytes(5), source, "blk.0.ffn_gate_inp.scale", "--dequantize")
}

func TestRotatedWeightsHaveNoValues(t *testing.T) {
	keys := map[string]any{"general.architecture": "qwen3", "prism.hadamard.weight_names": []string{"output.weight"}}
	source := fixture.Write(t, fixture.GGUF(keys,
		fixture.GGUFTensor{Name: "output.weight", Shape: []int64{1, 1}, Data: float32Bytes(3)},
		fixture.GGUFTensor{Name: "token_embd.weight", Shape: []int64{1, 1}, Data: float32Bytes(5)},
	), t.TempDir(), "m.gguf")
	for _, args := range [][]string{
		{"cat", "--float32", source, "output.weight"},
		{"cat", "--float32", source, "w", "--rename", "output.weight=w"},
		{"convert", source, filepath.Join(t.TempDir(), "out.safetensors")},
		{"ls", source, "--dequantize"}, {"ls", source, "--dtype", "float16"}, {"ls", source, "--hf-names"},
	} {
		wantFailure(t, run(t, binary, args...), 3, "Hadamard")
	}
	wantFloat32(t, float32Bytes(5), source, "token_embd.weight")
	succeed(t, binary, "convert", source, filepath.Join(t.TempDir(), "out.gguf"), "--set", "general.name=x")
}

func TestComfyUIsShapesAreRestoredAndWrittenBack(t *testing.T) {
	block := append([]byte{0x00, 0x40}, bytes.Repeat([]byte{3}, 32)...) // 2 times 3
	build := func(name string, shape []int32) []byte {
		return fixture.GGUF(map[string]any{"comfy.gguf.orig_shape." + name: shape},
			fixture.GGUFTensor{Name: name, Type: ggmlQ80, Shape: []int64{3, 256}, Data: slices.Repeat(block, 24)})
	}
	shape, want := []int32{16, 8, 1, 2, 3}, bytes.Repeat(float32Bytes(6), 768)
	source := fixture.Write(t, build("conv", shape), t.TempDir(), "m.gguf")
	for _, name := range []string{"out.gguf", "out.safetensors", "out.zt"} {
		for _, flags := range [][]string{nil, {"--dtype", "float16"}} {
			out := filepath.Join(t.TempDir(), name)
			succeed(t, binary, append([]string{"convert", source, out}, flags...)...)
			wantFloat32(t, want, out, "conv")
			if listed := strings.Join(strings.Fields(succeed(t, binary, "ls", "--json", out)), ""); !strings.Contains(
				listed, "[16,8,1,2,3]") {
				t.Errorf("%s %q: %s", name, flags, listed)
			}
		}
	}
	out := filepath.Join(t.TempDir(), "out.gguf")
	succeed(t, binary, "convert", source, out, "--rename", "conv=other")
	if got, err := os.ReadFile(out); err != nil || !bytes.Equal(got, build("other", shape)) {
		t.Errorf("the key has not followed its tensor: %q (%v)", got, err)
	}
	damaged := fixture.Write(t, build("conv", []int32{5, 5}), t.TempDir(), "m.gguf")
	wantFailure(t, run(t, binary, "cat", damaged, "conv"), 3, "comfy.gguf.orig_shape.conv")
}
