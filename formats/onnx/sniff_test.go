package onnx

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/internal/parse/sniff"
	"tensorfs/internal/test/fixture"
)

func sniffsAsONNX(data []byte) bool {
	return Resembles(data[:min(len(data), sniff.HeadSize)], fixture.File("model", data))
}

func TestResemblesAcceptsModelsAndTheirCuts(t *testing.T) {
	paths, _ := filepath.Glob(fixture.Path("*/*.onnx"))
	if len(paths) == 0 {
		t.Fatal("no models")
	}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for size := 8; size <= len(data); size++ {
			if !sniffsAsONNX(data[:size]) {
				t.Fatalf("%s is rejected at %d bytes", path, size)
			}
		}
		// Without the IR version, then behind a long doc_string and an unknown field.
		for _, first := range []string{"", "\x32\x80\x40" + strings.Repeat("d", 8192), "\xf8\x07\x01"} {
			if !sniffsAsONNX(append([]byte(first), data[2:]...)) {
				t.Errorf("%s is rejected after %.8q", path, first)
			}
		}
	}
}

func TestResemblesRejectsOtherFiles(t *testing.T) {
	for _, text := range []string{
		"", "\x08", "\n\n<!DOCTYPE html><html></html>", "version https://git-lfs.github.com/spec/v1\n",
		":" + strings.Repeat("\n", 500), strings.Repeat("r", 5000), string(make([]byte, 100)),
		"\x08\x02\x10\x03\x4a\x02ab",       // a bare TensorProto
		"\x08\x01\x12\x7f\x0a\x05\x12\x03", // a TensorFlow SavedModel
	} {
		if sniffsAsONNX([]byte(text)) {
			t.Errorf("%.40q is accepted", text)
		}
	}
	noise := make([]byte, 1<<18)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for at := range len(noise) - sniff.HeadSize {
		if sniffsAsONNX(noise[at:]) {
			t.Errorf("random bytes are accepted: %x", noise[at:at+32])
		}
	}
}
