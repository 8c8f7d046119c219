package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/modeltest"
)

const fp8Weight = "model.layers.1.mlp.up_proj.weight" // the last in its file

func fp8Source() modeltest.Files {
	return modeltest.Files{
		"config.json": []byte(`{"model_type": "llama", "dtype": "float32"}`),
		"model.safetensors": modeltest.RandomFloats(map[string]tensor.Shape{
			"model.embed_tokens.weight":           {100, 256},
			"model.layers.0.mlp.down_proj.weight": {256, 384},
			"model.layers.0.mlp.up_proj.weight":   {384, 256},
			fp8Weight:                             {384, 256},
		}),
	}
}

func TestFP8IsTheSameInPartsAndThroughAMount(t *testing.T) {
	source, whole, parts := fp8Source().Write(t), t.TempDir(), t.TempDir()
	succeed(t, binary, "convert", source, whole+"/", "--quantize=FP8", "--max-shard-size=150KB")
	for _, part := range []int{2, 1} {
		succeed(t, binary, "convert", source, parts+"/", "--quantize=fp8", "--max-shard-size=150KB",
			fmt.Sprintf("--part=%d/2", part))
	}
	files, err := os.ReadDir(whole)
	check(t, err)
	if len(files) < 4 {
		t.Fatalf("the folder has only %v", files)
	}
	for _, file := range files {
		want, _ := os.ReadFile(filepath.Join(whole, file.Name()))
		if got, err := os.ReadFile(filepath.Join(parts, file.Name())); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s differs, or %v", file.Name(), err)
		}
	}
	succeed(t, binary, "diff", source, whole, "--quantize=fp8")
	computed, stored := mount(t, source, "--quantize=fp8"), mount(t, whole)
	for _, name := range []string{fp8Weight + ".bin", fp8Weight + "_scale_inv.bin"} {
		computed.wantBytes(name, stored.read(name))
	}
}

func TestFP8NamesTheWeightWithANaN(t *testing.T) {
	const embeddingFromEnd = 4 * (3*384*256 + 1)
	for name, fromEnd := range map[string]int{fp8Weight: 4, "model.embed_tokens.weight": embeddingFromEnd} {
		files := fp8Source()
		data := files["model.safetensors"]
		copy(data[len(data)-fromEnd:], "\x00\x00\xc0\x7f")
		out := filepath.Join(t.TempDir(), "out")
		wantFailure(t, run(t, binary, "convert", files.Write(t), out+"/", "--quantize=fp8"), 3, name, "NaN")
		if _, err := os.Stat(filepath.Join(out, "model.safetensors")); err == nil {
			t.Error("a file was left")
		}
	}
}

func TestQuantizeFollowsAnOverlayOnCodes(t *testing.T) {
	codes, edits := t.TempDir(), t.TempDir()
	succeed(t, binary, "convert", fp8Source().Write(t), codes+"/", "--quantize=fp8")
	refused := run(t, binary, "mount", codes, mountpoint(t), "--overlay", edits, "--writable", "--quantize=fp8")
	wantFailure(t, refused, 2, "--writable")

	writable := mount(t, codes, "--overlay", edits, "--writable")
	zeros := make([]byte, 384*256)
	check(t, os.WriteFile(writable.path(fp8Weight+".bin"), zeros, 0o600))
	succeed(t, binary, "unmount", writable.root)

	out := t.TempDir()
	again := run(t, binary, "convert", codes, out+"/", "--overlay", edits, "--quantize=fp8")
	if again.status != 0 || !strings.Contains(again.stderr, "quantised already") ||
		strings.Contains(again.stderr, "--dequantize") {
		t.Fatalf("got %+v", again)
	}
	mount(t, out).wantBytes(fp8Weight+".bin", zeros)
}
