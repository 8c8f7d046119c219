package choose_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func TestAFolderStandsForOneModel(t *testing.T) {
	right, wrong := ShardOf("a", "1", "b", "2"), ShardOf("a", "wrong")
	wrongZT := fixture.ZT(map[string]fixture.Blob{"a": {Data: []byte("wrong")}})
	const first, second = "w-00001-of-00002.safetensors", "w-00002-of-00002.safetensors"
	index := []byte(`{"weight_map": {"a": "` + first + `", "b": "` + second + `"}}`)
	for name, c := range map[string]struct {
		Files
		note string
	}{
		"alone": {Files{"w.safetensors": right, "._w.safetensors": nil, "config.json": []byte("{}")}, ""},
		"several formats": {Files{"w.safetensors": right, "model.zt": wrongZT},
			"w.safetensors; the folder also holds model.zt"},
		"usual name": {Files{"model.safetensors": right, "model.fp16.safetensors": wrong, "a.safetensors": wrong},
			"model.safetensors;"},
		"no extension": {Files{"weights": right, "README": []byte("hello")}, ""},
		"numbered":     {Files{first: ShardOf("a", "1"), second: ShardOf("b", "2")}, ""},
		"index": {Files{
			"model.safetensors.index.json": index, first: ShardOf("a", "1"), second: ShardOf("b", "2"),
			"consolidated.safetensors": wrong,
		}, "index.json; the folder also holds consolidated.safetensors"},
		"subfolder": {Files{"weights/w.safetensors": right, "docs/README": nil}, "weights"},
		"hub repository": {Files{"refs/main": []byte("b2"), "snapshots/b2/w.safetensors": right,
			"snapshots/a1/w.safetensors": wrong}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := MustOpen(t, c.Write(t))
			WantContents(t, m, map[string]string{"a": "1", "b": "2"})
			if note := strings.Join(m.Notes(), "\n"); !strings.Contains(note, c.note) || c.note == "" && note != "" {
				t.Errorf("notes %q, want %q", note, c.note)
			}
		})
	}
	WantRefusal(t, Files{"a.safetensors": right, "b.safetensors": right}.Write(t), tensor.ErrMalformed,
		"a.safetensors, b.safetensors")
	WantRefusal(t, Files{"unet/a.zt": wrongZT, "vae/a.zt": wrongZT}.Write(t), tensor.ErrMalformed, "unet, vae")
	WantRefusal(t, Files{"config.json": []byte("{}")}.Write(t), tensor.ErrMalformed, "no model")

	partial := Files{first: right}.Write(t)
	WantRefusal(t, partial, fs.ErrNotExist, second)
	if notes := MustOpen(t, filepath.Join(partial, first)).Notes(); len(notes) != 1 {
		t.Errorf("a lone shard gives the notes %q", notes)
	}
}

func TestBrokenDownloadsInAFolder(t *testing.T) {
	pointer := []byte("version https://git-lfs.github.com/spec/v1\n")
	WantRefusal(t, Files{"model.tar.gz": []byte("\x1f\x8b\x08...")}.Write(t), tensor.ErrUnsupported,
		"model.tar.gz", "gzip")
	WantRefusal(t, Files{"model.safetensors": pointer, "model.zt": nil}.Write(t), tensor.ErrMalformed,
		"Git LFS", "also holds model.zt")
	WantRefusal(t, Files{"model.safetensors.index.json": []byte(`{"weight_map": {`)}.Write(t),
		tensor.ErrTruncated, "16 bytes")

	copyOf := func(pattern string) (dir string, paths []string) {
		dir = t.TempDir()
		paths, _ = filepath.Glob(fixture.Path(pattern))
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			fixture.Write(t, data, dir, filepath.Base(path))
		}
		paths, _ = filepath.Glob(dir + "/*")
		return dir, paths
	}
	dir, paths := copyOf("onnx/external-one/*")
	fixture.Write(t, []byte("<html>"+strings.Repeat(" ", 100_000)), paths[1])
	WantRefusal(t, dir, tensor.ErrMalformed, "HTML", filepath.Base(paths[1]))

	dir, paths = copyOf("zt2/v2-sharded*.zt")
	if err := os.Remove(paths[0]); err != nil {
		t.Fatal(err)
	}
	WantRefusal(t, dir, fs.ErrNotExist, filepath.Base(paths[0]))
}
