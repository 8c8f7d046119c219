package zarr_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"testing"

	"tensorfs/cache"
	"tensorfs/formats/orbax/internal/zarr"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
	"tensorfs/internal/test/fixture"
)

// FuzzArray reads an array whose chunks are in turn the one given and absent.
func FuzzArray(f *testing.F) {
	for _, names := range [][2]string{
		{"plain/tiles/.zarray", "plain/tiles/0.0"}, {"plain3/tiles/zarr.json", "plain3/tiles/c/0/0"},
	} {
		text, textErr := os.ReadFile(fixture.Path("orbax/" + names[0]))
		chunk, chunkErr := os.ReadFile(fixture.Path("orbax/" + names[1]))
		if err := errors.Join(textErr, chunkErr); err != nil {
			f.Fatal(err)
		}
		f.Add(text, chunk)
		f.Add(bytes.Replace(bytes.Replace(text, []byte("[6,4]"), []byte("[7,3]"), 1),
			[]byte(`,{"name":"crc32c"}`), nil, 1), bytes.TrimSuffix(chunk, chunk[len(chunk)-4:]))
	}
	store := array.NewStore(cache.New(f.TempDir(), 1<<20), true, false)
	f.Fuzz(func(t *testing.T, text, chunk []byte) {
		for _, version := range []int{2, 3} {
			a, err := zarr.Parse(version, text)
			if err != nil || a.Chunks() > 100 || a.Size() > 1<<16 || a.CheckLength(int64(len(chunk))) != nil {
				continue
			}
			stored := array.Of(&tensor.Part{
				DType: tensor.Uint8, File: source.Made("chunk", chunk), Length: int64(len(chunk)),
				Size: int64(len(chunk)),
			})
			whole := a.Assemble(func(i int) *array.Array { return []*array.Array{stored, nil}[i%2] })
			data, err := store.ReadAll(t.Context(), whole, 1<<16)
			if err == nil && int64(len(data)) != a.Size() || errors.Is(err, fs.ErrInvalid) {
				t.Fatalf("got %d bytes of %d: %v", len(data), a.Size(), err)
			}
		}
	})
}
