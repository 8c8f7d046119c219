package onnx_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/formats/onnx"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fixture"
)

func FuzzParse(f *testing.F) {
	paths, err := filepath.Glob(fixture.Path("onnx/*"))
	if err != nil || len(paths) == 0 {
		f.Fatalf("no seeds: %v", err)
	}
	var folder fixture.Folder
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		folder = append(folder, fixture.File(filepath.Base(path), data))
		if filepath.Ext(path) == ".onnx" {
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file := fixture.File("model.onnx", data)
		parsed, err := onnx.Parse(file, folder)
		if err != nil {
			return
		}
		for _, each := range parsed.Tensors {
			for _, part := range each.Parts {
				if part.Err != nil || part.File != file {
					continue
				}
				got, err := fixture.Bytes(&part)
				if !errors.Is(err, tensor.ErrCorrupt) && (err != nil || int64(len(got)) != part.Size) {
					t.Errorf("%q: %d bytes of %d, %v", each.Name, len(got), part.Size, err)
				}
			}
		}
	})
}
