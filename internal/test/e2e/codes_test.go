package e2e

import (
	"bytes"
	bin "encoding/binary"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/internal/test/fixture"
)

type storedTensor struct {
	dtype string
	shape []int
	data  any
}

func writeCheckpoint(t *testing.T, config string, tensors map[string]storedTensor) string {
	dir, header, data := t.TempDir(), map[string]any{}, []byte{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		start, stored := len(data), tensors[name]
		data, _ = bin.Append(data, bin.LittleEndian, stored.data)
		header[name] = map[string]any{
			"dtype": stored.dtype, "shape": stored.shape, "data_offsets": []int{start, len(data)},
		}
	}
	text, err := json.Marshal(header)
	check(t, err)
	fixture.Write(t, slices.Concat(bin.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data),
		dir, "model.safetensors")
	fixture.Write(t, []byte(config), dir, "config.json")
	return dir
}

// fp8Checkpoint stands for the weight [[0.5, 1], [-8, 16]].
func fp8Checkpoint(t *testing.T) string {
	return writeCheckpoint(t, `{"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 2]}}`,
		map[string]storedTensor{
			"l.0.weight":           {"F8_E4M3", []int{2, 2}, []byte{0x38, 0x40, 0xc0, 0x48}}, // 1, 2, -2, 4
			"l.0.weight_scale_inv": {"F32", []int{2, 1}, []float32{0.5, 4}},
		})
}

func wantOutput(t *testing.T, want string, args ...string) {
	t.Helper()
	if got := strings.Join(strings.Fields(succeed(t, binary, args...)), " "); !strings.Contains(got, want) {
		t.Errorf("%q prints %s, want %s", args, got, want)
	}
}

func TestEachCommandSaysOnceThatItShowsCodes(t *testing.T) {
	source := fp8Checkpoint(t)
	for _, flags := range [][]string{nil, {"--dequantize"}} {
		for _, args := range [][]string{
			{"ls", source}, {"ls", "--json", source}, {"cat", source, "l.0.weight"}, {"stats", source},
			{"diff", source, source}, {"mount", source, mountpoint(t)},
		} {
			r := run(t, binary, append(args, flags...)...)
			says := strings.Count(r.stderr, "\n") == 1 && strings.Contains(r.stderr, "with fp8: these are its codes") &&
				strings.Contains(r.stderr, "--dequantize")
			if r.status != 0 || flags == nil && !says || flags != nil && r.stderr != "" {
				t.Errorf("%q %q: status %d and %q", args, flags, r.status, r.stderr)
			}
		}
	}
}

func TestARefusalTakesThePlaceOfTheNote(t *testing.T) {
	source := fp8Checkpoint(t)
	for _, flag := range []string{"--dtype=float16", "--average=" + source} {
		if r := run(t, binary, "ls", source, flag); r.status != 2 || strings.Count(r.stderr, "add --dequantize") != 1 {
			t.Errorf("%s: %+v", flag, r)
		}
	}
}

func TestComputedTensorInEveryMode(t *testing.T) {
	source, pictures := fp8Checkpoint(t), t.TempDir()
	dense := writeCheckpoint(t, "{}", map[string]storedTensor{
		"l.0.weight": {"F32", []int{2, 2}, []float32{0.5, 1, -8, 16}},
	})
	for _, dtype := range []string{"float32", "bfloat16"} {
		stored := filepath.Join(t.TempDir(), "stored.safetensors")
		succeed(t, binary, "convert", dense, stored, "--dtype", dtype)
		for _, mode := range []string{
			"cat", "cat --rows 1", "cat --float32 --rows :1", "cat --text", "cat --text --all --rows -1",
			"stats", "stats --json", "stats --png",
		} {
			output := func(name string, args ...string) []byte {
				words := strings.Fields(mode)
				picture := filepath.Join(pictures, name+".png")
				if mode != "stats --png" {
					return []byte(succeed(t, binary, append(words, args...)...))
				}
				succeed(t, binary, slices.Concat(words, []string{picture}, args)...)
				drawn, err := os.ReadFile(picture)
				check(t, err)
				return drawn
			}
			got := output("computed", source, "l.0.weight", "--dequantize", "--dtype", dtype)
			want := output("stored", stored, "l.0.weight")
			if len(got) == 0 || !bytes.Equal(got, want) {
				t.Errorf("%s in %s gives %.200q, want %.200q", mode, dtype, got, want)
			}
		}
	}
	picture := filepath.Join(pictures, "diff.png")
	wantOutput(t, "Equal: 1 tensor", "diff", dense, source, "--dequantize", "--depth", "2", "--png", picture)
	_, err := os.Stat(picture)
	check(t, err)
	wantFailure(t, run(t, binary, "diff", dense, source, "--png", filepath.Join(dense, "model.safetensors")),
		2, "ends in .png")
	wantFailure(t, run(t, binary, "diff", dense, source, "--top", "0"), 2, "1 or more")
}

func TestPackedCodesThatPoseAsNaN(t *testing.T) {
	const state = `{"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": [2, 32]}`
	source := writeCheckpoint(t,
		`{"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true, `+
			`"bnb_4bit_quant_type": "nf4", "bnb_4bit_quant_storage": "bfloat16"}}`,
		map[string]storedTensor{
			"l.weight":                               {"BF16", []int{16, 1}, bytes.Repeat([]byte{0xff}, 32)},
			"l.weight.absmax":                        {"F32", []int{1}, []float32{2}},
			"l.weight.quant_map":                     {"F32", []int{16}, make([]float32, 16)},
			"l.weight.quant_state.bitsandbytes__nf4": {"U8", []int{len(state)}, []byte(state)},
		})
	wantOutput(t, "l.weight - - - - - - - packed codes", "stats", source)
	wantOutput(t, `"nan": 0, "inf": 0, "first_nonfinite": null, "histogram": null, "packed": true`,
		"stats", "--json", "--png", filepath.Join(t.TempDir(), "w.png"), source, "l.weight")
	wantOutput(t, "4 tensors, 64 parameters", "ls", source)
	wantOutput(t, `"parameters": 64`, "ls", "--json", "--depth", "1", source)
	wantOutput(t, `"parameters": 64,`, "ls", "--json", source)

	fixture.Write(t, []byte(`{}`), source, "config.json")
	r := run(t, binary, "stats", source)
	if r.status != 0 || !strings.Contains(r.stdout, "packed codes") || !strings.Contains(r.stderr, "add --dequantize") {
		t.Errorf("without a declaration: %+v", r)
	}

	fixture.Write(t, []byte(`{"quantization_config": {"quant_method": "new"}}`), source, "config.json")
	wantOutput(t, "l.weight - - - - - - - packed codes", "stats", source)
	wantOutput(t, `"parameters": null,`, "ls", "--json", source)
	wantFailure(t, run(t, binary, "ls", source, "--dtype", "float16"), 2, "--dequantize cannot read it either")
	wantOutput(t, "an unknown number of parameters", "ls", source)
	wantOutput(t, `"parameters": null`, "ls", "--json", "--depth", "1", source)
}
