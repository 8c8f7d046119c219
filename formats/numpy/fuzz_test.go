package numpy_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func FuzzParse(f *testing.F) {
	for _, c := range fixture.Cases(f) {
		if strings.HasPrefix(c.Name, "numpy/") {
			data, err := os.ReadFile(c.Source)
			if err != nil {
				f.Fatal(err)
			}
			f.Add(string(data))
		}
	}
	f.Fuzz(func(t *testing.T, data string) {
		model, err := parse(data)
		if err != nil {
			return
		}
		for _, each := range model.Tensors {
			part := &each.Parts[0]
			// The model layer refuses a range that passes the file's end.
			if part.Err != nil || part.Size > 1<<20 || part.Offset+part.Length > int64(len(data)) {
				continue
			}
			got, err := fixture.Bytes(part)
			if !errors.Is(err, tensor.ErrCorrupt) && (err != nil || int64(len(got)) != part.Size) {
				t.Errorf("%q gives %d of its %d bytes: %v", each.Name, len(got), part.Size, err)
			}
		}
	})
}
