package gguf_test

import (
	"io/fs"
	"os"
	"path"
	"testing"

	"tensorfs/formats/gguf"
	"tensorfs/internal/test/fixture"
)

func FuzzParse(f *testing.F) {
	var folder fixture.Folder
	for _, pattern := range []string{"*.gguf", "*/*.gguf"} {
		names, err := fs.Glob(os.DirFS(fixture.Path("gguf")), pattern)
		if err != nil || len(names) == 0 {
			f.Fatalf("no seeds match %s: %v", pattern, err)
		}
		for _, name := range names {
			data := load(f, name)
			folder = append(folder, fixture.File(path.Base(name), data))
			f.Add(data)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := gguf.Parse(fixture.File("model-00002-of-00003.gguf", data), folder)
		if err != nil {
			return
		}
		for _, each := range model.Tensors {
			part := &each.Parts[0]
			if part.Offset < 0 || part.Length < 0 || part.Offset+part.Length < 0 {
				t.Fatalf("%q: %d bytes at %d", each.Name, part.Length, part.Offset)
			}
			if part.Err == nil && part.Offset+part.Length <= part.File.Size() {
				if got, err := fixture.Bytes(part); err != nil || int64(len(got)) != part.Size {
					t.Errorf("%q: %d bytes of %d, %v", each.Name, len(got), part.Size, err)
				}
			}
		}
	})
}
