package safetensors

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func encode(header, data string) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+data...)
}

func member(name, dtype, shape string, begin, end int64) string {
	return fmt.Sprintf(`"%s":{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, begin, end)
}

func bytesAt(name string, begin, end int64) string {
	return member(name, "U8", fmt.Sprintf("[%d]", end-begin), begin, end)
}

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }

func mustParse(t *testing.T, header string) *tensor.Model {
	t.Helper()
	model, err := Parse(fixture.File("m", encode(header, "0123456789")))
	if err != nil {
		t.Fatal(err)
	}
	return model
}

// served gives each tensor's bytes, or "!" and why it has none.
func served(t *testing.T, header string) map[string]string {
	t.Helper()
	got := map[string]string{}
	for _, each := range mustParse(t, header).Tensors {
		if _, again := got[each.Name]; again {
			t.Errorf("%q is listed twice", each.Name)
		}
		data, err := fixture.Bytes(&each.Parts[0])
		if err != nil {
			data = []byte("!" + err.Error())
		}
		got[each.Name] = string(data)
	}
	return got
}

func TestServedBytes(t *testing.T) {
	type want = map[string]string
	a, long := bytesAt("a", 0, 2), strings.Repeat("x", 3*windowBytes)
	const overlap = "!its bytes overlap those of tensor "
	for name, c := range map[string]struct {
		header string
		want   want
	}{
		"no tensors":    {"{}", want{}},
		"padding":       {"\n " + object(a) + " \n\x00\x00", want{"a": "01"}},
		"long padding":  {object(a) + strings.Repeat(" ", 2*windowBytes), want{"a": "01"}},
		"long metadata": {object(`"__metadata__":{"k":"`+long+`"}`, a), want{"a": "01"}},
		"spaced": {`{ "a" : { "data_offsets" : [ 1 , 3 ] , "dtype" : "U8" , "shape" : [ 2 ] } }`,
			want{"a": "12"}},
		"extra fields": {
			`{"a":{"x":[{"y":"}"}],"dtype":"U8","shape":[2],"data_offsets":[0,2],"DTYPE":"F32","Data_Offsets":[2,4]}}`,
			want{"a": "01"},
		},
		"escapes":       {object(bytesAt(`\u00e9\ud83d\ude42\uFFFD\"`, 0, 1)), want{"é🙂\ufffd\"": "0"}},
		"invalid UTF-8": {object(bytesAt("\xfe", 0, 1), bytesAt("\xff", 1, 2)), want{"\xfe": "0", "\xff": "1"}},
		"last name wins": {
			object(bytesAt("a", 0, 99), bytesAt("b", 0, 2), bytesAt(`\u0061`, 2, 4)), want{"a": "23", "b": "01"},
		},
		"gap, tie and empty": {
			object(bytesAt("a", 4, 8), bytesAt("b", 4, 8), bytesAt("c", 5, 5)), want{"a": "4567", "b": "4567", "c": ""},
		},
		"range too long": {
			object(a, member("b", "F32", "[1]", 1, 7)),
			want{"a": "01", "b": "!float32 of shape [1] takes 4 bytes, but its data_offsets span 6"},
		},
		"range too short": {
			object(member("b", "F32", "[]", 0, 0)),
			want{"b": "!float32 of shape [] takes 4 bytes, but its data_offsets span 0"},
		},
		"range reversed": {
			object(a, member("b", "X", "[2]", 99, 2)),
			want{"a": "01", "b": "!its data_offsets [99, 2] end before they begin"},
		},
		"half a byte": {
			object(member("b", "F4", "[3]", 0, 2)), want{"b": "!3 elements of float4_e2m1fn do not fill whole bytes"},
		},
		"overlap": {
			object(bytesAt("a", 0, 8), bytesAt("b", 1, 2), bytesAt("c", 4, 6), bytesAt("d", 4, 6), bytesAt("e", 8, 9)),
			want{"a": overlap + `"b"`, "b": overlap + `"a"`, "c": overlap + `"a"`, "d": overlap + `"a"`, "e": "8"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := served(t, c.header); !reflect.DeepEqual(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestDTypesThatNoFixtureHas(t *testing.T) {
	for spelling, want := range map[string]tensor.DType{
		"F6_E2M3": tensor.Float6E2M3FN, "F6_E3M2": tensor.Float6E3M2FN,
		"f32": tensor.Unknown("f32"), "float32": tensor.Unknown("float32"),
	} {
		got := mustParse(t, object(member("a", spelling, "[2,4]", 0, 6))).Tensors[0]
		if got.DType != want || got.Size() != 6 || got.Err() != nil {
			t.Errorf("%s: got %+v", spelling, got)
		}
	}
}

func TestMetadata(t *testing.T) {
	for text, want := range map[string]map[string]any{
		`null`:                       nil,
		`7`:                          {"__metadata__": json.Number("7")},
		`{"n":18446744073709551617}`: {"n": json.Number("18446744073709551617")},
		`{"a":{"b":[true,null]}}`:    {"a": map[string]any{"b": []any{true, nil}}},
	} {
		model := mustParse(t, object(bytesAt("a", 0, 1), `"__metadata__":`+text))
		if !reflect.DeepEqual(model.Metadata, want) || len(model.Tensors) != 1 {
			t.Errorf("%s: got %+v", text, model)
		}
	}
}

func TestRefusals(t *testing.T) {
	header := func(text string) []byte { return encode(text, "") }
	shaped := func(shape string) []byte { return header(object(member("a", "F32", shape, 0, 0))) }
	whole := encode(object(bytesAt("a", 0, 4), bytesAt("b", 4, 8), bytesAt("c", 8, 9)), "012345678")
	malformed := tensor.ErrMalformed
	truncated := tensor.ErrTruncated
	unsupported := tensor.ErrUnsupported
	for name, c := range map[string]struct {
		data []byte
		kind error
		says string
	}{
		"empty":           {nil, truncated, "has 0 bytes"},
		"cut header":      {whole[:20], truncated, fmt.Sprint("at least ", len(whole)-9)},
		"cut data":        {whole[:len(whole)-7], truncated, fmt.Sprint("at least ", len(whole))},
		"foreign":         {[]byte("version https://git-lfs.github.com/spec/v1"), malformed, "not a safetensors"},
		"huge header":     {[]byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"), unsupported, "bytes of header"},
		"no header":       {encode("", "{}"), malformed, "ends in the middle"},
		"unclosed":        {header("{" + bytesAt("a", 0, 0)), malformed, "ends in the middle"},
		"array":           {header(" []"), malformed, "an object at byte 9"},
		"text after":      {header("{} x"), malformed, "padding at byte 11"},
		"last comma":      {header(object(bytesAt("a", 0, 0), "")), malformed, "a name"},
		"no colon":        {header(`{"a" 1}`), malformed, "a colon"},
		"bad JSON":        {header(`{"a":{x}}`), malformed, "JSON at byte 14"},
		"no entry":        {header(`{"a":1}`), malformed, "an object at byte 13"},
		"lone surrogate":  {header(object(bytesAt(`\ud800`, 0, 0))), malformed, "Unicode"},
		"other case":      {header(`{"a":{"Dtype":"U8","shape":[0],"data_offsets":[0,0]}}`), malformed, `"dtype"`},
		"one offset":      {header(`{"a":{"dtype":"U8","shape":[0],"data_offsets":[0]}}`), malformed, "data_offsets"},
		"offset overflow": {header(object(bytesAt("a", 1<<63-2, 1<<63-1))), malformed, "any file"},
		"negative":        {shaped("[-1]"), malformed, `"shape"`},
		"fraction":        {shaped("[1.0]"), malformed, `"shape"`},
		"null dimension":  {shaped("[null]"), malformed, `"shape"`},
		"2^64":            {shaped("[18446744073709551616]"), malformed, `"shape"`},
		"size overflow":   {shaped("[4611686018427387904]"), malformed, "too large"},
		"rank":            {shaped("[" + strings.Repeat("1,", 99) + "1]"), unsupported, "100 dimensions"},
		"nesting": {
			header(`{"__metadata__":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + "}"),
			unsupported, "200 levels",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Parse(fixture.File("m", c.data))
			if !errors.Is(err, c.kind) || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, want %v that says %q", err, c.kind, c.says)
			}
		})
	}
}

// claimedSize is a file that says it is longer than what can be read of it.
type claimedSize struct {
	tensor.File
	size int64
}

func (f claimedSize) Size() int64 { return f.size }

func TestOffsetsPast4GiBAndNoPayloadRead(t *testing.T) {
	data := encode(object(bytesAt("a", 5<<30, 10<<30)), "")
	model, err := Parse(claimedSize{fixture.File("m", data), int64(len(data)) + 10<<30})
	if err != nil {
		t.Fatal(err)
	}
	if part := model.Tensors[0].Parts[0]; part.Offset != int64(len(data))+5<<30 || part.Size != 5<<30 {
		t.Errorf("got %+v", part)
	}
}

func expertName(i int) string {
	return fmt.Sprintf("model.layers.%d.mlp.experts.%d.down_proj.weight", i/256, i%256)
}

// experts returns a header of count tensors in natural order, and their bytes' length.
func experts(count int) (string, int) {
	members := make([]string, count)
	for i := range members {
		members[i] = member(expertName(i), "BF16", "[2,2]", int64(8*i), int64(8*i+8))
	}
	return object(members...), 8 * count
}

func TestManyWindowsAndSlabs(t *testing.T) {
	const count = 10_000
	header, _ := experts(count)
	var data strings.Builder
	names := map[string]string{}
	for i := range count {
		fmt.Fprintf(&data, "%08d", i)
		names[fmt.Sprintf("%08d", i)] = expertName(i)
	}
	model, err := Parse(fixture.File("m", encode(header, data.String())))
	if err != nil || len(model.Tensors) != count {
		t.Fatalf("want %d tensors, error %v", count, err)
	}
	for _, each := range model.Tensors {
		got, err := fixture.Bytes(&each.Parts[0])
		if err != nil || names[string(got)] != each.Name || each.Shape.String() != "[2, 2]" {
			t.Fatalf("%+v holds %q, error %v", each, got, err)
		}
	}
}

func TestFilesInARowAreRefused(t *testing.T) {
	first := fixture.Safetensors(map[string][]byte{"a": {1}})
	second := fixture.Safetensors(map[string][]byte{"b": {2}})
	if _, err := Parse(fixture.File("m", append(first, second...))); !errors.Is(err, tensor.ErrMalformed) {
		t.Errorf("got %v", err)
	}
}
