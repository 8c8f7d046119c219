package hdf5_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/hdf5"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func FuzzParse(f *testing.F) {
	for _, each := range fixture.Cases(f) {
		// Cases without an extension are folders.
		if name, ours := strings.CutPrefix(each.Source, fixture.Path("hdf5")+"/"); ours && strings.Contains(name, ".") {
			f.Add(load(f, name))
		}
	}
	kinds := []error{tensor.ErrMalformed, tensor.ErrTruncated, tensor.ErrUnsupported, tensor.ErrCorrupt}
	check := func(t *testing.T, err error) {
		if !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
			t.Errorf("an error of no kind: %v", err)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := hdf5.Parse(fixture.File("model.h5", data))
		if err != nil {
			check(t, err)
			return
		}
		for _, each := range model.Tensors[:min(len(model.Tensors), 32)] {
			if part := &each.Parts[0]; part.Size > 0 && part.Size < 1<<20 {
				if got, err := fixture.Bytes(part); err != nil {
					check(t, err)
				} else if int64(len(got)) != part.Size {
					t.Errorf("%q: %d bytes of %d", each.Name, len(got), part.Size)
				}
			}
		}
	})
}
