package orbax_test

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

// saved returns the files of a case, each beneath prefix.
func saved(t testing.TB, name, prefix string) Files {
	files, root := Files{}, os.DirFS(fixture.Path("orbax/"+name))
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[prefix+path], err = fs.ReadFile(root, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func replace(name, old, with string) func(Files) {
	return func(f Files) { f[name] = bytes.Replace(f[name], []byte(old), []byte(with), 1) }
}

func remove(name string) func(Files) { return func(f Files) { delete(f, name) } }

func each(prefix string, edit func([]byte) []byte) func(Files) {
	return func(f Files) {
		for name, data := range f {
			if strings.HasPrefix(name, prefix) {
				f[name] = edit(data)
				if f[name] == nil {
					delete(f, name)
				}
			}
		}
	}
}

func cut(data []byte) []byte { return data[:len(data)/8] }

func flip(data []byte) []byte {
	data[len(data)-6] ^= 1
	return data
}

func edited(t *testing.T, name string, edit func(Files)) string {
	files := saved(t, name, "")
	edit(files)
	return files.Write(t)
}

// contents gives each tensor's hash, or its error.
func contents(m *model.Model) map[string]string {
	all := map[string]string{}
	for _, each := range m.Header().Tensors {
		data, err := ReadPart(m, &each.Parts[0])
		all[each.Name] = fixture.SHA256(data)
		if err != nil {
			all[each.Name] = err.Error()
		}
	}
	return all
}

func wantSame(t *testing.T, source, name string) {
	t.Helper()
	got, want := contents(MustOpen(t, source)), contents(MustOpen(t, fixture.Path("orbax/"+name)))
	if !maps.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", source, got, want)
	}
}

func TestRefusals(t *testing.T) {
	const zarray, zarr3 = "tiles/.zarray", "tiles/zarr.json"
	for _, c := range []struct {
		name, words string
		kind        error
		edit        func(Files)
	}{
		{"default", "manifest.ocdbt", fs.ErrNotExist, remove("manifest.ocdbt")},
		{"default", "manifest.ocdbt: it is damaged", tensor.ErrMalformed, each("manifest.ocdbt", flip)},
		{"default", "its node at byte 0: it is damaged", tensor.ErrMalformed, each("d/", flip)},
		{"default", "ocdbt.process_0/d/", tensor.ErrTruncated, each("ocdbt.process_0/d/", cut)},
		{"default", "ocdbt.process_0/d/", fs.ErrNotExist, each("ocdbt.process_0/", func([]byte) []byte { return nil })},
		{"default", "neither", tensor.ErrMalformed, remove("_METADATA")},
		{"default", "_METADATA: its JSON", tensor.ErrMalformed, each("_METADATA", cut)},
		{"default", "_strings.json", tensor.ErrMalformed, remove("_strings.json")},
		{"default", "/checkpoint, which is missing", tensor.ErrMalformed,
			replace("_METADATA", `"np.ndarray", "skip_deserialize": false`, `"np.ndarray", "skip_deserialize": true`)},
		{"default", `type handler "Own"`, tensor.ErrUnsupported,
			replace("_METADATA", `"None", "skip_deserialize": true`, `"Own"`)},
		{"plain", "tiles/.zarray: it is missing", tensor.ErrMalformed, remove(zarray)},
		{"plain", "not a relative path", tensor.ErrMalformed,
			replace("_METADATA", `"key": "tiles"`, `"key": "../tiles"`)},
		{"plain", `compressor "blosc"`, tensor.ErrUnsupported,
			replace(zarray, `"compressor":null`, `"compressor":{"id":"blosc"}`)},
		{"plain", `filter "delta"`, tensor.ErrUnsupported,
			replace(zarray, `"filters":null`, `"filters":[{"id":"delta"}]`)},
		{"plain", `data type "q4_0"`, tensor.ErrUnsupported, replace(zarray, "bfloat16", "q4_0")},
		{"plain", "cannot have chunks", tensor.ErrMalformed, replace(zarray, `"chunks":[3`, `"chunks":[0`)},
		{"plain3", `codec "gzip"`, tensor.ErrUnsupported, replace(zarr3, "zstd", "gzip")},
		{"plain3", `codec "transpose"`, tensor.ErrUnsupported,
			replace(zarr3, `"codecs":[`, `"codecs":[{"name":"transpose"},`)},
		{"plain3", `field "other"`, tensor.ErrUnsupported, replace(zarr3, "{", `{"other":1,`)},
		{"aggregate", "dense.kernel/.zarray", tensor.ErrMalformed, remove("dense.kernel/.zarray")},
	} {
		t.Run(c.words, func(t *testing.T) { WantRefusal(t, edited(t, c.name, c.edit), c.kind, c.words) })
	}
}

func TestADamagedChunkLosesOnlyItsTensor(t *testing.T) {
	for _, c := range []struct {
		name, words string
		edit        func(Files)
	}{
		{"plain", "tiles/1.0: it is missing", remove("tiles/1.0")},
		{"plain", "tiles/1.0: truncated", each("tiles/1.0", cut)},
		{"plain3", "tiles/c/1/0: a shard's index is damaged", each("tiles/c/1/0", flip)},
		{"plain3", "broken zstd data", replace("tiles/c/1/0", "\x28\xb5", "\x28\xb6")},
	} {
		m := MustOpen(t, edited(t, c.name, c.edit))
		report := verify.Run(t.Context(), m.Header(), m.Store(), nil)
		got := contents(m)["tiles"]
		if !strings.Contains(got, c.words) || len(report.Failed) != 1 || report.Failed[0].Name != "tiles" {
			t.Errorf("want %q, got %s and %+v", c.words, got, report.Failed)
		}
	}
}

func TestAbsentChunksAreNotedAndBounded(t *testing.T) {
	mayLack := replace("_METADATA", `fill_value": true`, `fill_value": false`)
	m := MustOpen(t, edited(t, "plain", func(f Files) { mayLack(f); delete(f, "whole/0.0") }))
	notes := strings.Join(m.Notes(), "\n")
	if contents(m)["whole"] != fixture.SHA256(make([]byte, 1600)) || !strings.Contains(notes, "fill value") {
		t.Errorf("got %v, and the notes %q", contents(m), notes)
	}
	fixture.Large(t)
	ones := strings.Repeat(",1", 63)
	WantRefusal(t, edited(t, "plain", func(f Files) {
		mayLack(f)
		f["whole/.zarray"] = []byte(`{"zarr_format":2,"order":"C","dtype":"|u1","shape":[1000000000000` +
			ones + `],"chunks":[1` + ones + `]}`)
	}), tensor.ErrUnsupported, "chunks that are not stored")
}

func TestOtherLeavesAreMetadata(t *testing.T) {
	m := MustOpen(t,
		edited(t, "default", replace("_METADATA", `"custom_metadata": null`, `"custom_metadata": {"run": "a"}`)))
	want := map[string]any{
		"name": "tiny", "nothing": map[string]any{}, "mlp/~/linear": map[string]any{"1": nil},
		"custom_metadata": map[string]any{"run": "a"},
	}
	if got := m.Header().Metadata; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAManagersFolderStandsForItsLastStep(t *testing.T) {
	for _, last := range []string{"default", "aggregate"} {
		files := Files{"10/config/metadata": []byte("{}")}
		for prefix, name := range map[string]string{
			"9/params/": "plain", "10/params/": last, "10/opt_state/": "plain3",
			"11.orbax-checkpoint-tmp-0/params/": "plain",
		} {
			maps.Copy(files, saved(t, name, prefix))
		}
		dir := files.Write(t)
		wantSame(t, dir, last)
		wantSame(t, dir+"/10", last)
		wantSame(t, dir+"/9/params/_METADATA", "plain")
		notes := strings.Join(MustOpen(t, dir).Notes(), "\n")
		if !strings.Contains(notes, "10/params") || !strings.Contains(notes, "opt_state") {
			t.Errorf("the notes are %q", notes)
		}
	}
}

func TestAServerThatListsNothing(t *testing.T) {
	server := httptest.NewServer(http.FileServer(http.Dir(fixture.Path("orbax"))))
	t.Cleanup(server.Close)
	for _, name := range []string{"default", "plain3", "layouts3"} {
		wantSame(t, server.URL+"/"+name+"/", name)
	}
}

// FuzzFiles replaces one file of a checkpoint.
func FuzzFiles(f *testing.F) {
	type file struct {
		dir, path string
		data      []byte
	}
	var all []file
	for _, name := range []string{"plain", "plain3", "aggregate", "layouts3"} {
		dir, files := f.TempDir(), saved(f, name, "")
		for _, path := range slices.Sorted(maps.Keys(files)) {
			f.Add(uint8(len(all)), files[path])
			all = append(all, file{dir, fixture.Write(f, files[path], dir, filepath.FromSlash(path)), files[path]})
		}
	}
	options := load.Options{CacheDir: f.TempDir()}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		chosen := all[int(which)%len(all)]
		fixture.Write(t, data, chosen.path)
		defer fixture.Write(t, chosen.data, chosen.path)
		m, err := load.Open(t.Context(), chosen.dir, options)
		if err != nil {
			return
		}
		defer m.Close()
		for _, each := range m.Header().Tensors {
			if part := &each.Parts[0]; part.Size < 1<<20 {
				got, err := ReadPart(m, part)
				if err == nil && int64(len(got)) != part.Size || errors.Is(err, fs.ErrInvalid) {
					t.Fatalf("%q has %d bytes of %d: %v", each.Name, len(got), part.Size, err)
				}
			}
		}
	})
}
