package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/internal/test/modeltest"
)

func TestACheckpointsGGUFViewIsWhatConvertWrites(t *testing.T) {
	source := modeltest.TinyLlama(2).Write(t)
	for _, flags := range [][]string{
		{"--dtype=float16", "--set=llama.context_length=99"},
		{"--quantize=q4_k_m"},
	} {
		out := filepath.Join(t.TempDir(), "out.gguf")
		succeed(t, binary, append([]string{"convert", source, out}, flags...)...)
		want, err := os.ReadFile(out)
		if err != nil {
			t.Fatal(err)
		}
		root := mount(t, source, flags...).root
		got := succeed(t, "cat", filepath.Join(root, ".tensorfs/gguf/model.gguf"))
		if !bytes.Equal([]byte(got), want) {
			t.Errorf("%q: the view has other bytes than the file", flags)
		}
	}
}

func TestOnlyACheckpointThatCanBeAGGUFHasThatView(t *testing.T) {
	for want, source := range map[bool]string{
		true:  modeltest.TinyLlama(1).Write(t),
		false: modeltest.TinyLlama(1).With(`"model_type": "bert"`).Write(t),
	} {
		root := mount(t, source).root
		if listing := succeed(t, "ls", filepath.Join(root, ".tensorfs")); strings.Contains(listing, "gguf") != want {
			t.Errorf("got %q", listing)
		}
	}
}

func TestATekkenFileIsEnoughForTheGGUFView(t *testing.T) {
	source := modeltest.TinyLlama(1).Write(t)
	if err := os.Rename(filepath.Join(source, "tokenizer.json"), filepath.Join(source, "tekken.json")); err != nil {
		t.Fatal(err)
	}
	root := mount(t, source).root
	if listing := succeed(t, "ls", filepath.Join(root, ".tensorfs")); !strings.Contains(listing, "gguf") {
		t.Errorf("got %q", listing)
	}
}

func TestStatusHasTheNotesOfTheGGUFView(t *testing.T) {
	root := mount(t, modeltest.TinyLlama(1).Add("vision_tower.weight", 2, 2).Write(t)).root
	succeed(t, "cat", filepath.Join(root, ".tensorfs/gguf/model.gguf"))
	if report := succeed(t, binary, "status", root); !strings.Contains(report, "only the text model") {
		t.Errorf("got %q", report)
	}
}
