package torch_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/test/fixture"
)

func FuzzParse(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		if !strings.HasPrefix(filepath.Ext(c.Source), ".pt") {
			continue
		}
		data, err := os.ReadFile(c.Source)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := torch.Parse(fixture.File("model.pt", data))
		if err != nil {
			return
		}
		for _, each := range model.Tensors {
			for _, part := range each.Parts {
				// Package model refuses ranges past the file's end.
				if part.Err != nil || part.Size > 1<<20 || part.Length > 1<<20 ||
					part.Offset > int64(len(data))-part.Length ||
					len(part.Steps) > 0 && part.Steps[0].Size() > 1<<20 {
					continue
				}
				got, err := fixture.Bytes(&part)
				if !errors.Is(err, tensor.ErrCorrupt) && (err != nil || int64(len(got)) != part.Size) {
					t.Errorf("%q: read %d bytes, want %d: %v", each.Name, len(got), part.Size, err)
				}
			}
		}
	})
}
