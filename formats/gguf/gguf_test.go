package gguf_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
	"tensorfs/internal/write/jsontext"
)

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %v with %q", err, kind, text)
	}
}

func TestMetadata(t *testing.T) {
	const want = `{"bool": true, "bools": [true, false], "float32": 0.5, "float32s": [0.5, -2.0], ` +
		`"float64": 0.1, "float64s": [0.1, 1e+300], "general.architecture": "test", ` +
		`"int16": -32768, "int16s": [-32768, 1], ` +
		`"int32": -2147483648, "int32s": [-2147483648, 1], ` +
		`"int64": -9223372036854775808, "int64s": [-9223372036854775808, 1], ` +
		`"int8": -128, "int8s": [-128, 1], "nested": [[1, 2], ["a"], [[true]]], ` +
		`"string": "größe\n模型", "strings": ["größe\n模型", ""], ` +
		`"uint16": 65534, "uint16s": [65534, 1], "uint32": 4294967294, "uint32s": [4294967294, 1], ` +
		`"uint64": 18446744073709551614, "uint64s": [18446744073709551614, 1], "uint8": 255, "uint8s": [255, 1], ` +
		`"unbounded": ["NaN", "Infinity", "-Infinity"]}`
	for _, name := range []string{"metadata-little.gguf", "metadata-big.gguf"} {
		if got := string(jsontext.Append(nil, mustParse(t, load(t, name)).Metadata)); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestVersion2WithTextLongerThanTheBuffer(t *testing.T) {
	long := string(fixture.Random(1, 100_000))
	data := build(0, 2, 0, "long", kindString, long, "after", kindString, "it")
	data[4] = 2
	if m := mustParse(t, data); m.Format != "gguf" || m.Version != "2" || m.Metadata["long"] != long ||
		m.Metadata["after"] != "it" {
		t.Errorf("got %.200s", fmt.Sprint(m))
	}
}

func TestVocabularyTakesFewAllocations(t *testing.T) {
	data := vocabulary(250_000)
	var tokens []string
	if n := testing.AllocsPerRun(1, func() {
		tokens = mustParse(t, data).Metadata["tokens"].([]string)
	}); n > 1000 || len(tokens) != 250_000 {
		t.Errorf("%v allocations for %d tokens", n, len(tokens))
	}
	for i, token := range tokens {
		if token != fmt.Sprint("token", i) {
			t.Fatalf("token %d is %q", i, token)
		}
	}
}

func TestOnlyBigEndianBlocksAreMarked(t *testing.T) {
	for name, want := range map[string]any{"types-little.gguf": nil, "types-big.gguf": "big"} {
		marks := map[string]any{}
		for _, each := range mustParse(t, load(t, name)).Tensors {
			marks[each.Name] = each.Attributes["byte_order"]
		}
		if marks["q4_k"] != want || marks["q8_1"] != want || marks["f16"] != nil || marks["mxfp4"] != nil {
			t.Errorf("%s: %v", name, marks)
		}
	}
}

func TestQ81OfEitherSize(t *testing.T) {
	for size, dtype := range map[int]tensor.DType{8 * 36: "q8_1", 8 * 40: tensor.Unknown("q8_1")} {
		got := mustParse(t, build(1, 0, size, vector("x", 8*32, q81, 0))).Tensors[0]
		if got.DType != dtype || got.Size() != int64(size) {
			t.Errorf("%d bytes: got %+v", size, got)
		}
	}
}

func TestRefusals(t *testing.T) {
	malformed, truncated, unsupported := tensor.ErrMalformed, tensor.ErrTruncated, tensor.ErrUnsupported
	for text, c := range map[string]struct {
		kind error
		data []byte
	}{
		"not a GGUF":           {malformed, []byte("GGML....")},
		"version 1":            {unsupported, pack([]byte("GGUF"), uint32(1))},
		"version 4":            {unsupported, []byte("GGUF\x00\x00\x00\x04")},
		"1000 tensors":         {truncated, build(1000, 0, 64)},
		"1000 metadata keys":   {truncated, build(0, 1000, 64)},
		"bytes of text":        {truncated, build(0, 1, 64, "k", kindString, -1)},
		"numbers":              {truncated, build(0, 1, 64, "k", kindArray, kindU32, 1<<62)},
		"strings":              {truncated, build(0, 1, 64, "k", kindArray, kindString, 1<<61)},
		"arrays":               {truncated, build(0, 1, 64, "k", kindArray, kindArray, 1<<40)},
		"nesting":              {unsupported, build(0, 1, 64, "k", kindArray, bytes.Repeat(pack(kindArray, 1), 1000))},
		"value type 13":        {malformed, build(0, 1, 64, "k", uint32(13))},
		"value type 14":        {malformed, build(0, 1, 64, "k", kindArray, uint32(14), 0)},
		`"k" twice`:            {malformed, build(0, 2, 0, "k", kindString, "", "k", kindString, "x")},
		"alignment is 0":       {malformed, build(0, 1, 0, "general.alignment", kindU32, uint32(0))},
		"not a whole number":   {malformed, build(0, 1, 0, "general.alignment", kindString, "32")},
		"bytes in a name":      {unsupported, build(1, 0, 0, vector(strings.Repeat("n", 1<<17), 0, f32, 0))},
		"65 dimensions":        {unsupported, build(1, 0, 1024, "x", uint32(65))},
		"shape [-1]":           {malformed, build(1, 0, 0, vector("x", -1, f32, 0))},
		"[4611686018427387904": {malformed, build(1, 0, 0, vector("x", 1<<62, f32, 0))},
		"offset 18446744":      {malformed, build(1, 0, 0, vector("x", 1, f32, -32))},
		`named "x"`:            {malformed, build(2, 0, 64, vector("x", 1, f32, 0), vector("x", 1, f32, 32))},
		"part 3 of only 2":     {malformed, build(0, 3, 0, splitKeys(2, 2, 0))},
		"-00002-of-00003.gguf": {malformed, build(0, 3, 0, splitKeys(1, 3, 0))},
	} {
		t.Run(text, func(t *testing.T) {
			_, err := parse(c.data)
			wantError(t, err, c.kind, text)
		})
	}
}

func TestEveryCutOfAHeaderIsTruncation(t *testing.T) {
	data := load(t, "metadata-big.gguf")
	for size := range mustParse(t, data).Tensors[0].Parts[0].Offset - 32 {
		_, err := parse(data[:size])
		wantError(t, err, tensor.ErrTruncated, "truncated")
	}
}

func TestABadTensorCostsOnlyItself(t *testing.T) {
	for text, c := range map[string]struct {
		kind   error
		record []byte
	}{
		"ggml_type_31":     {tensor.ErrUnsupported, vector("bad", 32, 31, 0)},
		"rows of 33":       {tensor.ErrMalformed, vector("bad", 33, q40, 0)},
		"offset 4":         {tensor.ErrMalformed, vector("bad", 1, f32, 4)},
		"the next tensor ": {tensor.ErrMalformed, vector("bad", 64, q40, 0)},
	} {
		tensors := mustParse(t, build(2, 0, 64, c.record, vector("good", 8, f32, 32))).Tensors
		wantError(t, tensors[0].Err(), c.kind, text)
		if got, err := fixture.Bytes(&tensors[1].Parts[0]); err != nil ||
			!bytes.Equal(got, fixture.Random(0, 64)[32:]) {
			t.Errorf("%s: the good tensor gives %x, %v", text, got, err)
		}
	}
}

func TestAKeyMayRepeatItsValue(t *testing.T) {
	const kindF32, kindU64, nan = uint32(6), uint32(10), uint32(0x7fc00000)
	pairs := pack("text", kindString, "a", "nans", kindArray, kindF32, 1, nan)
	m := mustParse(t, build(0, 6, 0, pairs, "count", kindU32, uint32(7), pairs, "count", kindU64, 7))
	if len(m.Metadata) != 3 || m.Metadata["text"] != "a" || m.Metadata["count"] != uint32(7) {
		t.Errorf("got %v", m.Metadata)
	}
}

func refused(m *tensor.Model) (names string) {
	for _, each := range m.Tensors {
		if each.Err() != nil {
			names += each.Name
		}
	}
	return names
}

func TestBlocksMustFitTheirRoom(t *testing.T) {
	// In q4_0, 32 elements take 18 bytes, and 1024 take 576.
	small := func(name string, offset int) []byte { return vector(name, 32, q40, offset) }
	large := func(name string, offset int) []byte { return vector(name, 1024, q40, offset) }
	plain := func(name string, offset int) []byte { return vector(name, 8, f32, offset) }
	for name, c := range map[string]struct {
		data    []byte
		refused string
	}{
		"padded":          {build(2, 0, 64, small("a", 0), small("b", 32)), ""},
		"no last padding": {build(2, 0, 50, small("a", 0), small("b", 32)), ""},
		"wide alignment": {build(2, 1, 256, "general.alignment", kindU32, uint32(128),
			small("a", 0), small("b", 128)), ""},
		"plain types may have gaps":    {build(2, 0, 999, plain("a", 0), plain("b", 128)), ""},
		"bytes after a confirmed type": {build(2, 0, 999, large("a", 0), small("b", 576)), ""},
		"larger blocks":                {build(2, 0, 672, large("a", 0), plain("b", 640)), "a"},
		"larger blocks, last":          {build(2, 0, 672, plain("a", 0), large("b", 32)), "b"},
		"larger blocks, under padding": {build(2, 0, 672, small("a", 0), large("b", 32)), "ab"},
		"smaller blocks, last":         {build(2, 0, 1024, large("a", 0), large("b", 512)), "ab"},
		"a gap after a confirmed type": {build(3, 0, 672, large("a", 0), small("b", 576), small("c", 640)), "b"},
		"q8_1 of neither size":         {build(1, 0, 8*48, vector("a", 8*32, q81, 0)), "a"},
	} {
		if got := refused(mustParse(t, c.data)); got != c.refused {
			t.Errorf("%s: refused %q, want %q", name, got, c.refused)
		}
	}
	folder := fixture.Folder{
		part(1, build(1, 3, 32, splitKeys(0, 2, 2), small("a", 0))),
		part(2, build(1, 3, 640, splitKeys(1, 2, 2), large("b", 0))),
	}
	m, err := gguf.Parse(folder[0], folder)
	if err != nil || refused(m) != "ab" {
		t.Fatalf("split: %v, %v", m, err)
	}
	wantError(t, m.Tensors[1].Err(), tensor.ErrMalformed, "takes 576 bytes, but the file gives it 640")
}

func TestFilesInARowAreRefused(t *testing.T) {
	second := build(1, 0, 32, vector("b", 8, f32, 0))
	for _, size := range []int{12, 32} { // without and with padding
		first := build(1, 0, size, vector("a", 3, f32, 0))
		_, err := gguf.Parse(fixture.File("both.gguf", slices.Concat(first, second)), fixture.Folder{})
		wantError(t, err, tensor.ErrUnsupported, fmt.Sprintf("`head -c %d FILE", len(first)))
	}
}

func TestAPartWhoseSizeFitsBothAlignments(t *testing.T) {
	first := part(1, build(0, 4, 0, splitKeys(0, 2, 2), "general.alignment", kindU32, uint32(64)))
	for _, second := range []int{32, 64} {
		data := build(2, 3, second+64, splitKeys(1, 2, 2), vector("a", 32, q40, 0), vector("b", 16, f32, second))
		m, err := gguf.Parse(first, fixture.Folder{part(2, data)})
		if err != nil || refused(m) != "" {
			t.Errorf("padded to %d: %v, %v", second, m, err)
		}
	}
}

func TestSplit(t *testing.T) {
	first := part(1, build(0, 4, 0, splitKeys(0, 2, 1), "general.alignment", kindU32, uint32(512)))
	x := vector("x", 8, f32, 0)
	good := build(1, 3, 32, splitKeys(1, 2, 1), x) // aligned by the default, as llama.cpp does
	folder := fixture.Folder{first, part(2, good)}
	for _, given := range folder {
		m, err := gguf.Parse(given, folder)
		if err != nil || len(m.Tensors) != 1 || m.Metadata["general.alignment"] != uint32(512) {
			t.Fatalf("from %s: %v, %v", given.Name(), m, err)
		}
		if got, err := fixture.Bytes(&m.Tensors[0].Parts[0]); err != nil || !bytes.Equal(got, fixture.Random(0, 32)) {
			t.Errorf("from %s: %x, %v", given.Name(), got, err)
		}
	}
	_, err := gguf.Parse(first, folder[:1])
	wantError(t, err, fs.ErrNotExist, "m-00002-of-00002.gguf")
	for text, second := range map[string][]byte{
		"part 1 of 2":      build(1, 3, 32, splitKeys(0, 2, 1), x),
		"part 2 of 3":      build(1, 3, 32, splitKeys(1, 3, 1), x),
		"different models": build(1, 3, 32, splitKeys(1, 2, 7), x),
		"hold 0 tensors":   build(0, 3, 0, splitKeys(1, 2, 1)),
		"may be cut":       good[:len(good)-1],
		`00002.gguf": not`: []byte("other"),
	} {
		_, err := gguf.Parse(first, fixture.Folder{part(2, second)})
		wantError(t, err, tensor.ErrMalformed, text)
	}
}

func BenchmarkVocabulary(b *testing.B) {
	data := vocabulary(250_000)
	b.SetBytes(int64(len(data)))
	b.ReportAllocs()
	for b.Loop() {
		mustParse(b, data)
	}
}
