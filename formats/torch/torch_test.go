package torch_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/write/jsontext"
)

func parse(t testing.TB, data []byte) *tensor.Model {
	t.Helper()
	model, err := torch.Parse(fixture.File("sub/model.pt", data))
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func metadata(model *tensor.Model) string {
	return strings.ReplaceAll(string(jsontext.Append(nil, model.Metadata)), " ", "")
}

func array(code string, count int64, data string) string {
	dtype := call("numpy", "dtype", str(code)) + tuple(num(3), str("<")) + "b"
	return call("numpy._core.multiarray", "_reconstruct") + tuple(num(1), nums(count), dtype, "\x89", data) + "b"
}

func latin1(text string) string { return call("_codecs", "encode", str(text), str("latin1")) }

func TestNothingIsRun(t *testing.T) {
	witness := filepath.Join(t.TempDir(), "ran")
	model := parse(t, saved(dict(str("hook"), call("os", "system", str("touch "+witness)), str("w"), vector)))
	if len(model.Tensors) != 1 || model.Metadata["hook"] != "touch "+witness {
		t.Errorf("got %+v", model)
	}
	if _, err := os.Stat(witness); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the command ran: %v", err)
	}
}

func TestBytes(t *testing.T) {
	window := storage("ShortStorage", "0", 4, tuple(str("v"), num(1), num(3)))
	for name, c := range map[string]struct {
		file          []byte
		want          string
		length, steps int
	}{
		"offset":        {saved(view(shorts, 1, nums(1, 2), nums(99, 1))), stored[2:6], 4, 0},
		"stepped":       {saved(view(shorts, 1, nums(2), nums(2))), "\x02\x00\x04\x00", 6, 1},
		"expanded":      {saved(view(shorts, 3, nums(2), nums(0))), "\x04\x00\x04\x00", 2, 1},
		"empty":         {saved(view(shorts, 99, nums(0), nums(1))), "", 0, 0},
		"big-endian":    {zipped(view(shorts, 0, nums(2), nums(1)), "big"), "\x00\x01\x00\x02", 4, 1},
		"negated":       {saved(view(shorts, 0, nums(2), nums(1), dict(str("neg"), "\x88"))), "\xff\xff\xfe\xff", 4, 1},
		"bare storage":  {saved(shorts), stored, 8, 0},
		"legacy window": {legacy(view(window, 1, nums(2), nums(1)), u64(4)+stored), stored[4:], 4, 0},
		"long array": {saved(array("u1", 1<<17, latin1(strings.Repeat("aÿ", 1<<16)))),
			strings.Repeat("a\xff", 1<<16), 3 << 16, 1},
	} {
		only := parse(t, c.file).Tensors[0]
		part := &only.Parts[0]
		got, err := fixture.Bytes(part)
		if err != nil || string(got) != c.want || part.Length != int64(c.length) ||
			len(part.Steps) != c.steps || only.Name != "model" {
			t.Errorf("%s: got %.20q, %v from %+v", name, got, err, only)
		}
	}
}

func TestTrees(t *testing.T) {
	for name, c := range map[string]struct{ root, names, metadata string }{
		"cycle": {"}" + put(0) + "(" + str("self") + get(0) + str("w") + vector + str("n") + num(1) + "u",
			"w", `{"n":1}`},
		"shared":      {doubling(vector, 2), "0.0 0.1 1.0 1.1", `{}`},
		"mixed list":  {dict(str("a"), list(vector, num(2))), "a.0", `{"a":[null,2]}`},
		"keys":        {dict(num(7), vector, nums(1, 2), vector, "N", vector), "7 1.2 None", `{}`},
		"Python 2":    {call("collections", "OrderedDict", list(list("U\x01w", vector))), "w", `{}`},
		"slots":       {call("a", "B") + tuple("N", dict(str("w"), vector, str("n"), num(1))) + "b", "w", `{"n":1}`},
		"unknown way": {dict(str("x"), call("torch._utils", "_rebuild_new", vector)), "x x.0", `{}`},
	} {
		model := parse(t, saved(c.root))
		var names []string
		for _, each := range model.Tensors {
			names = append(names, each.Name)
		}
		if !slices.Equal(names, strings.Fields(c.names)) || metadata(model) != c.metadata {
			t.Errorf("%s: got %q and %s", name, names, metadata(model))
		}
	}
}

func TestSharedPlainValuesAreCut(t *testing.T) {
	long := list(strings.Repeat("N", 1<<20)) + put(0)
	for _, shared := range []string{doubling(num(1), 100), list(long, get(0), get(0))} {
		model := parse(t, saved(dict(str("shared"), shared, str("w"), vector)))
		if len(model.Tensors) != 1 || !strings.Contains(metadata(model), "<repeatleftout>") {
			t.Errorf("got %d tensors and %.100s", len(model.Tensors), metadata(model))
		}
	}
}

func TestOneTensorIsLost(t *testing.T) {
	for name, bad := range map[string]struct {
		value string
		kind  error
	}{
		"objects":      {array("O8", 1, list("N")), tensor.ErrUnsupported},
		"unknown type": {view(storage("NewStorage", "0", 4), 0, nums(4), nums(1)), tensor.ErrUnsupported},
		"unknown flag": {view(shorts, 0, nums(4), nums(1), dict(str("new"), "\x88")), tensor.ErrUnsupported},
		"no latin1":    {array("u1", 2, latin1("aĀ")), tensor.ErrCorrupt},
		"long text":    {array("u1", 2, latin1("abc")), tensor.ErrCorrupt},
		"short text":   {array("u1", 2, latin1("ÿ")), tensor.ErrCorrupt},
	} {
		tensors := parse(t, saved(list(bad.value, vector))).Tensors
		if _, err := fixture.Bytes(&tensors[0].Parts[0]); !errors.Is(err, bad.kind) || tensors[1].Err() != nil {
			t.Errorf("%s: got %v, want %v", name, err, bad.kind)
		}
	}
}

func TestRefusals(t *testing.T) {
	malformed := tensor.ErrMalformed
	truncated := tensor.ErrTruncated
	unsupported := tensor.ErrUnsupported
	for _, c := range []struct {
		file []byte
		kind error
		says string
	}{
		{saved(vector)[:200], truncated, "directory"},
		{zipped(vector, "middle"), malformed, "byte order"},
		{saved(storage("ShortStorage", "1", 4)), malformed, "missing"},
		{saved(storage("ShortStorage", "0", 5)), malformed, "should have 10"},
		{saved(storage("ShortStorage", "0", 1<<62)), malformed, "impossible size"},
		{saved(view(shorts, 1, nums(4), nums(1))), malformed, "does not fit"},
		{saved(view(shorts, 1<<62, nums(), nums())), malformed, "does not fit"},
		{saved(view(shorts, 0, nums(5), nums(1<<62))), malformed, "does not fit"},
		{saved(view(shorts, 0, nums(1<<31, 1<<31), nums(0, 0))), malformed, "overflows"},
		{saved(view(shorts, 3, nums(4), nums(-1))), malformed, "negative"},
		{saved(view(shorts, 0, nums(4), nums())), malformed, "strides"},
		{saved(array("f4", 1<<40, latin1("abcd"))), malformed, "are not those"},
		{saved(view(shorts, 0, nums(make([]int64, 65)...), nums())), unsupported, "dimensions"},
		{saved("N" + strings.Repeat("\x85", 100_000)), unsupported, "nesting"},
		{saved(doubling(list(vector, strings.Repeat("N", 100)), 100)), unsupported, "shared so often"},
		{saved(list(str(strings.Repeat("x", 60_000))+put(0), strings.Repeat(get(0), 10_000))), unsupported, "unfold"},
		{[]byte("\x80\x02}."), malformed, "did not write"},
		{legacy(vector, u64(4)+stored[:7]), truncated, "should have at least"},
		{legacy(vector, u64(3)+stored), malformed, "has 3 elements"},
		{legacy("N", u64(4)+stored), malformed, "unused"},
		{legacy(list(shorts, storage("ShortStorage", "1", 4)), u64(4)+stored), malformed, "uses 2 storages"},
		{legacy(list(shorts, storage("ShortStorage", "0", 9)), u64(4)+stored), malformed, "two sizes"},
		{legacy(storage("ShortStorage", "0", 4, tuple(str("v"), num(2), num(3))), u64(4)+stored), malformed, "outside"},
	} {
		_, err := torch.Parse(fixture.File("model.pt", c.file))
		if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("got %v, want %v that says %q", err, c.kind, c.says)
		}
	}
}

// BenchmarkMillionTensors encodes each tensor in as few bytes as torch.save does.
func BenchmarkMillionTensors(b *testing.B) {
	const count = 1_000_000
	var root strings.Builder
	root.WriteString(global("torch._utils", "_rebuild_tensor_v2") + "q\x00" + str("storage") +
		"q\x01" + global("torch", "ShortStorage") + "q\x02}")
	for i := range count {
		root.WriteString(str("layer."+strconv.Itoa(i)) + "\x94h\x00((h\x01h\x02" + str("0") +
			"\x94h\x01K\x04t\x94QK\x00K\x04\x85\x94K\x01\x85\x94\x89h\x00)R\x94t\x94R\x94s")
	}
	file := saved(root.String())
	b.ReportAllocs()
	for b.Loop() {
		if got := len(parse(b, file).Tensors); got != count {
			b.Fatalf("got %d tensors", got)
		}
	}
}
