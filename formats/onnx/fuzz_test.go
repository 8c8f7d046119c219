package onnx_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/formats/onnx"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func FuzzParse(f *testing.F) {
	var folder fixture.Folder
	err := filepath.WalkDir(fixture.Path("onnx"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		folder = append(folder, fixture.File(entry.Name(), data))
		if filepath.Ext(path) == ".onnx" {
			f.Add(data)
		}
		return err
	})
	if err != nil {
		f.Fatal(err)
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
