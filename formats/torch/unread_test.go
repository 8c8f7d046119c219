package torch_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/test/fixture"
)

// listed returns the sorted names, with "!" after each that has an error.
func listed(model *tensor.Model) string {
	var names []string
	for _, each := range model.Tensors {
		if each.Err() != nil {
			each.Name += "!"
		}
		names = append(names, each.Name)
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestWhatTheLibrariesSaveIsListed(t *testing.T) {
	for name, want := range map[string]struct{ names, metadata string }{
		"unread.pt": {
			"__unnamed__.0! cast! lazy! masked! records! strings! weight",
			`"harmless":[[2],"torch.float16","cpu","torch.strided","<f4",0.5]`,
		},
		"programs.pt2": {"hollow.bias! hollow.weight! plain.bias plain.weight wrapped.bias wrapped.pair! " +
			"wrapped.pair.a wrapped.pair.b wrapped.weight", ""},
	} {
		data, err := os.ReadFile(fixture.Path("pickles/" + name))
		if err != nil {
			t.Fatal(err)
		}
		if model := parse(t, data); listed(model) != want.names || !strings.Contains(metadata(model), want.metadata) {
			t.Errorf("%s: got %s and %s", name, listed(model), metadata(model))
		}
	}
}

func TestNoArrayPassesForMetadata(t *testing.T) {
	dtype := call("numpy", "dtype", str("u1")) + tuple(num(3), str("|")) + "b"
	state := func(more ...string) string {
		return tuple(num(1), nums(2), dtype, "\x89", "C\x02ab", strings.Join(more, ""))
	}
	reconstruct := global("numpy.core.multiarray", "_reconstruct")
	oldDill := call("dill._dill", "_get_attr",
		call("dill._dill", "_import_module", str("numpy.core._multiarray_umath")), str("_reconstruct"))
	for value, want := range map[string]string{
		call("dill._dill", "_create_array", oldDill, tuple(), state(), "N"):                 "x",
		call("jax._src.array", "_reconstruct_array", reconstruct, tuple(), state(), dict()): "x",
		reconstruct + ")R" + state(vector) + "b":                                            "x x.0",
		call("builtins", "set", list(vector)):                                               "x.0",
		call("numpy", "poly1d") + dict(str("coeffs"), vector) + "b":                         "x.coeffs",
		call("collections", "defaultdict", global("torch", "Tensor")):                       "",
		call("numpy.random._pickle", "__randomstate_ctor", str("MT19937")):                  "",
		call("mine", "wrap", reconstruct, tuple(), state()):                                 "x!",
		call("mine", "Array") + state() + "b":                                               "x!",
		call("numpy", "array", list(num(1))):                                                "x!",
		call("torch", "tensor", list(num(1))):                                               "x!",
		call("torch", "FloatTensor", list(num(1))):                                          "x!",
		call("copy_reg", "_reconstructor", global("torch", "Tensor"), "N", "N"):             "x!",
		call("torch.nested._internal.nested_tensor", "_rebuild_njt", vector):                "x! x.0",
		call("torch.storage", "_load_from_bytes", latin1("abc")):                            "x!",
		"N" + call("builtins", "setattr", "N", str("w"), vector) + "0":                      "__unnamed__.0!",
	} {
		if got := listed(parse(t, saved(dict(str("x"), value)))); got != want {
			t.Errorf("%q: got %q, want %q", value, got, want)
		}
	}
}

func TestArraysOfPython2(t *testing.T) {
	const text = "(dp0\nS'w'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n" +
		"(cnumpy\nndarray\np3\n(I0\ntp4\nS'b'\np5\ntp6\nRp7\n" +
		"(I1\n(L2L\nL2L\ntp8\ncnumpy\ndtype\np9\n(S'u1'\np10\nI0\nI1\ntp11\nRp12\n" +
		"(I3\nS'|'\np13\nNNNI-1\nI-1\nI0\ntp14\nbI01\n" +
		`S"\xff'\n\\"` + "\np15\ntp16\nbs."
	model, err := torch.ParsePickle(fixture.File("a.pkl", []byte(text)), fixture.Folder{})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := fixture.Bytes(&model.Tensors[0].Parts[0]); string(got) != "\xff\n'\\" { // transposed
		t.Errorf("got %q, %v", got, err)
	}
}

func TestBadExports(t *testing.T) {
	const weight = `{"path_name": "w", "tensor_meta": {"dtype": 3, "layout": 7, "sizes": [{"as_int": 5}], ` +
		`"strides": [{"as_int": 1}], "storage_offset": {"as_int": 0}}}`
	const pickled = `{"path_name": "p", "use_pickle": true}`
	for config, says := range map[string]string{
		`{"config": {"a": ` + weight + `}}`:                        "does not fit",
		`{"config": {"a": {"path_name": "gone"}}}`:                 "missing",
		`{"config": {"a": ` + pickled + `, "b": ` + pickled + `}}`: "used twice",
		`{"config": [`: "model_weights_config.json",
		`{}`:           `no "config"`,
	} {
		var file bytes.Buffer
		w := zip.NewWriter(&file)
		for name, data := range map[string]string{
			"archive_format": "pt2", "models/model.json": "{}", "data/weights/model_weights_config.json": config,
			"data/weights/w": stored, "data/weights/p": str(strings.Repeat("x", 5000)) + ".",
		} {
			member, _ := w.CreateHeader(&zip.FileHeader{Name: "top/" + name})
			_, _ = member.Write([]byte(data))
		}
		w.Close()
		_, err := torch.Parse(fixture.File("model.pt2", file.Bytes()))
		if !errors.Is(err, tensor.ErrMalformed) || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestArraysAfterALegacyCheckpoint(t *testing.T) {
	first := string(legacy(dict(str("w"), vector), u64(4)+stored))
	for name, c := range map[string]struct {
		rest    string
		refused bool
	}{
		"another":           {first, true},
		"another protocol":  {"\x80\x04" + first[2:], true},
		"a zip":             {string(saved(vector)), true},
		"a pickled array":   {"\x80\x03" + array("u1", 2, "C\x02ab") + ".", true},
		"a pickled setting": {"\x80\x02" + dict(str("epoch"), num(3)) + ".", false},
		"padding":           {"\x00\x00\x00\x00", false},
		"a cut pickle":      {"\x80\x02}", false},
	} {
		_, err := torch.Parse(fixture.File("a.pt", []byte(first+c.rest)))
		if (err != nil) != c.refused || err != nil && !strings.Contains(err.Error(), "in a row") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
