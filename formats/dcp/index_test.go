package dcp

import (
	"os"
	"slices"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/pickle"
	"tensorfs/internal/test/fixture"
)

// FuzzIndex needs no disk, and so is much quicker than FuzzFiles.
func FuzzIndex(f *testing.F) {
	for _, name := range []string{"boxes", "zstd", "extended", "bare"} {
		data, err := os.ReadFile(fixture.Path("dcp/" + name + "/" + indexName))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		x, err := parseIndex(fixture.File(indexName, data))
		if err != nil {
			return
		}
		files := slices.Repeat([]tensor.File{fixture.File("", nil)}, len(x.files.all))
		for pair := range slices.Chunk(x.stateDict, 2) {
			name := pickle.Str(pair[0])
			got, err := x.tensor(name, pair[1], x.locations[x.names.id(name)], files)
			if want, _ := got.DType.Size(got.Shape); err == nil && got.Err() == nil && got.Size() != want {
				t.Errorf("%s %v has %d bytes", got.DType, got.Shape, got.Size())
			}
		}
	})
}
