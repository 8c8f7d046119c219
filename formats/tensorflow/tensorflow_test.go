package tensorflow_test

import (
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	. "tensorfs/internal/test/modeltest" //nolint:revive // its helpers fill most lines here

	"tensorfs/formats/tensor"
	"tensorfs/internal/inspect/verify"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

const data = ".data-00000-of-00001"

func testdata(t *testing.T, name string) []byte {
	data, err := os.ReadFile(fixture.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// folder writes a small bundle under each prefix, and the other files. A nil value in others removes that file.
func folder(t *testing.T, prefixes string, others Files) string {
	files := Files{}
	for prefix := range strings.FieldsSeq(prefixes) {
		files[prefix+".index"], files[prefix+data] = testdata(t, "tensorflow/steps/ckpt-9.index"), testdata(t,
			"tensorflow/steps/ckpt-9"+data)
	}
	maps.Copy(files, others)
	maps.DeleteFunc(files, func(_ string, data []byte) bool { return data == nil })
	return files.Write(t)
}

func state(path string) Files {
	return Files{"checkpoint": []byte(`model_checkpoint_path: "` + path + "\"\n")}
}

func wantFrom(t *testing.T, source, file string) {
	t.Helper()
	got := MustOpen(t, source).Header().Tensors[0].Parts[0].File.(interface{ Path() string }).Path()
	if !strings.HasSuffix(got, "/"+file) {
		t.Errorf("%s is read from %s, want %s", source, got, file)
	}
}

func TestWhichBundleASourceMeans(t *testing.T) {
	graph := Files{"saved_model.pb": {8, 1}, "assets/table.bin": []byte("no model")}
	for _, c := range []struct {
		prefixes     string
		others       Files
		source, want string
		overHTTP     bool
	}{
		{"a b", state("b"), "a", "a", true},
		{"a b", state("b"), "a.index", "a", true},
		{"a b", state("a"), "", "a", true},
		{"a b", state("a"), "checkpoint", "a", true},
		{"a checkpoint", state("a"), "checkpoint", "checkpoint", true},
		{"c-9 c-10", state("/gone/../run/c-9"), "", "c-9", true},
		{"a b", state(`C:\\run\\a`), "", "a", true},
		{`a it's"é"é`, state(`it\'s\"\303\251\"é`), "", `it's"é"é`, false},
		{"./ a", state("."), "", "", false},
		{"model.ckpt-9 model.ckpt-10", nil, "", "model.ckpt-10", false},
		{"9/ckpt 10/ckpt", nil, "", "10/ckpt", false},
		{"variables/variables", graph, "", "variables/variables", true},
		{"variables/variables", graph, "saved_model.pb", "variables/variables", true},
		{"a", Files{"vocab.pkl": []byte("\x80\x02}."), "faiss.index": []byte("IxF2"), "._b" + data: {0},
			"checkpoint": {0x81}}, "", "a", false},
	} {
		dir := folder(t, c.prefixes, c.others)
		wantFrom(t, dir+"/"+c.source, c.want+data)
		if c.overHTTP {
			server := httptest.NewServer(http.FileServer(http.Dir(dir)))
			t.Cleanup(server.Close)
			wantFrom(t, server.URL+"/"+c.source, c.want+data)
		}
	}
}

func TestOtherModelsComeFirst(t *testing.T) {
	shard, pickle := ShardOf("w", "1"), testdata(t, "pickles/protocol4.pkl")
	for _, prefix := range []string{"ckpt", "run/ckpt"} {
		for name, content := range map[string][]byte{"a.safetensors": shard, "weights": shard,
			"out/a.safetensors": shard} {
			wantFrom(t, folder(t, prefix, Files{name: content}), name)
		}
		wantFrom(t, folder(t, prefix, Files{"a.pkl": pickle, "out/a.pkl": pickle}), "ckpt"+data)
	}
	if notes := MustOpen(t, folder(t, "ckpt", Files{"weights": shard})).Notes(); !strings.Contains(strings.Join(notes,
		""), "a TensorFlow checkpoint") {
		t.Errorf("got the notes %q", notes)
	}
}

func TestOtherIndexesAreNoBundles(t *testing.T) {
	dir := Files{"model.safetensors.index": []byte(`{"weight_map": {"w": "part"}}`), "part": ShardOf("w", "1")}.Write(t)
	wantFrom(t, dir+"/model.safetensors.index", "part")
	WantRefusal(t, dir+"/model.safetensors", fs.ErrNotExist)
	dir = Files{"faiss.index": []byte("IxF2 and its vectors"), "checkpoint": []byte("text")}.Write(t)
	WantRefusal(t, dir, tensor.ErrMalformed, "holds no model file")
	WantRefusal(t, dir+"/faiss.index", tensor.ErrMalformed, "not a model in a known format")
	WantRefusal(t, dir+"/checkpoint", tensor.ErrMalformed, "not a model in a known format")
}

func TestRefusalsNameTheFile(t *testing.T) {
	index := testdata(t, "tensorflow/steps/ckpt-9.index")
	stored := testdata(t, "tensorflow/steps/ckpt-9"+data)
	for _, c := range []struct {
		prefixes string
		others   Files
		source   string
		kind     error
		says     string
	}{
		{"a", nil, "/a" + data, tensor.ErrUnsupported, "/a.index"},
		{"a b", nil, "", tensor.ErrMalformed, "a.index, b.index"},
		{"seed-1 seed-2", nil, "", tensor.ErrMalformed, "seed-1.index, seed-2.index"},
		{"ckpt-1", state("ckpt-2"), "", tensor.ErrMalformed, `"ckpt-2.index", which is missing`},
		{"ckpt-1", Files{"checkpoint": []byte(`model_checkpoint_path: "ck`)}, "", tensor.ErrMalformed, "cut short"},
		{"ckpt-1 ckpt-2", Files{"ckpt-2" + data: nil}, "", fs.ErrNotExist, "ckpt-2" + data},
		{"ckpt-1 ckpt-2", Files{"ckpt-2.index": nil}, "", fs.ErrNotExist, "ckpt-2.index"},
		{"1/a 2/a", Files{"2/a" + data: nil}, "", fs.ErrNotExist, "2/a" + data},
		{"a", Files{"a" + data: nil}, "", fs.ErrNotExist, "a" + data},
		{"a", Files{"a" + data: stored[:len(stored)-1]}, "", tensor.ErrTruncated, "a" + data},
		{"a", Files{"a" + data: []byte("<html>" + strings.Repeat(" ", 999))}, "", tensor.ErrMalformed, "HTML page"},
		{"a", Files{"a.index": index[:len(index)-1], "a" + data: nil}, "/a.index", tensor.ErrTruncated, "a.index"},
		{"a", Files{"a.index": []byte("version https://git-lfs")}, "/a", tensor.ErrMalformed,
			"a.index: this is a Git LFS pointer"},
		{"a", Files{"a.index": slices.Concat(index[:20], []byte{^index[20]}, index[21:])}, "",
			tensor.ErrMalformed, "CRC"},
		{"", Files{"saved_model.pb": {8, 1}}, "", tensor.ErrMalformed, "variables/variables.index"},
	} {
		WantRefusal(t, folder(t, c.prefixes, c.others)+c.source, c.kind, c.says)
	}
}

func TestVerifyChecksEachEntry(t *testing.T) {
	run := func(source string) *verify.Report {
		m, err := load.Open(t.Context(), source, load.Options{CacheDir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		defer m.Close()
		return verify.Run(t.Context(), m.Header(), m.Store(), nil)
	}
	for name, blank := range map[string]int{"types": 2, "slices": 0, "big-endian": 0, "saved-model": 0} {
		if report := run(fixture.Path("tensorflow/" + name)); !report.OK || report.Checked != report.Tensors-blank {
			t.Errorf("%s: %+v", name, report)
		}
	}
	files := Files{}
	for _, name := range []string{"ckpt.index", "ckpt.data-00000-of-00002", "ckpt.data-00001-of-00002"} {
		files[name] = testdata(t, "tensorflow/slices/"+name)
	}
	files["ckpt.data-00001-of-00002"][5000] ^= 1
	if report := run(files.Write(t)); report.Checked != 2 ||
		!slices.ContainsFunc(report.Failed, func(f verify.Finding) bool { return f.Name == "long" }) {
		t.Errorf("with a bit flipped in a slice: %+v", report)
	}
}
