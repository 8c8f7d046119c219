package onnx_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/onnx"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func TestData(t *testing.T) {
	const many = 300_000
	for name, c := range map[string]struct {
		graph      []byte
		kind, want string
		plain      bool
	}{
		"raw":      {initializer(4, 2, str(9, "abcd")), "uint16 [2]", "abcd", true},
		"raw wins": {initializer(2, 1, packed(5, 1), str(9, "x"), str(9, "y")), "uint8 [1]", "y", true},
		"empty":    {initializer(7, 0), "int64 [0]", "", true},
		"packed dims": {msg(5, packed(1, 1, 2), ints(1, 1), ints(2, 2), str(9, "ab")),
			"uint8 [1, 2, 1]", "ab", true},
		"packed floats":  {initializer(14, 1, str(4, "realimag")), "complex64 [1]", "realimag", true},
		"packed doubles": {initializer(11, 1, str(10, "12345678")), "float64 [1]", "12345678", true},
		"mixed floats": {initializer(1, 2, float(4, 0x64636261), str(12, "doc"), str(4, "efgh")),
			"float32 [2]", "abcdefgh", false},
		"negative int8": {initializer(3, 2, packed(5, -1, 2)), "int8 [2]", "\xff\x02", false},
		"float16 bits":  {initializer(10, 1, ints(5, 0xbc00)), "float16 [1]", "\x00\xbc", false},
		"uint32": {initializer(12, 2, ints(11, 1), packed(11, 1<<32-1)), "uint32 [2]",
			"\x01\x00\x00\x00\xff\xff\xff\xff", false},
		"int4":  {initializer(22, 3, packed(5, 0xe1, 3)), "int4 [3]", "\xe1\x03", false},
		"uint2": {initializer(25, 5, packed(5, 0xe4, 1)), "uint2 [5]", "\xe4\x01", false},
		"float6": {initializer(27, 5, packed(5, 63, 0, 63, 0, 1)), "float6_e2m3fn [5]",
			"\x3f\xf0\x03\x01", false},
		"long varints": {initializer(5, many, packed(5, slices.Repeat([]int64{-2}, many)...)),
			"int16 [300000]", strings.Repeat("\xfe\xff", many), false},
		"long floats": {initializer(1, many+1, str(4, strings.Repeat("abcd", many)), str(4, "efgh")),
			"float32 [300001]", strings.Repeat("abcd", many) + "efgh", false},
		"unknown type": {initializer(99, 7, str(9, "abc")), "99 [7]", "abc", true},
		"external": {initializer(2, 3, external("location", "data", "offset", "2", "length", "3")),
			"uint8 [3]", "234", true},
		"absent length": {initializer(2, 2, str(9, "no"), external("location", "data", "offset", "7")),
			"uint8 [2]", "78", true},
		"unknown, extern": {initializer(99, 1, external("location", "data", "offset", "7")), "99 [1]", "789", true},
		"value": {constant("value", msg(5, vector("inner", 2, 1)), msg(5, str(9, "z"))),
			"uint8 [1]", "z", true},
		"value_float":   {constant("value_float", float(2, 1), float(2, 0x64636261)), "float32 []", "abcd", true},
		"value_floats":  {constant("value_floats", str(7, "abcdefgh")), "float32 [2]", "abcdefgh", true},
		"value_int":     {constant("value_int", ints(3, -1)), "int64 []", strings.Repeat("\xff", 8), false},
		"left-out zero": {constant("value_int"), "int64 []", strings.Repeat("\x00", 8), false},
		"value_ints": {constant("value_ints", packed(8, -1, -1), ints(8, -1)), "int64 [3]",
			strings.Repeat("\xff", 24), false},
		"no ints": {constant("value_ints"), "int64 [0]", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			part := &parse(t, model(c.graph)).Tensors[0].Parts[0]
			got, err := fixture.Bytes(part)
			if err != nil || string(got) != c.want || part.Size != int64(len(c.want)) {
				t.Errorf("got %.40q of size %d, %v; want %.40q", got, part.Size, err, c.want)
			}
			if kind := fmt.Sprint(part.DType, " ", part.Shape); kind != c.kind || c.plain != (len(part.Steps) == 0) {
				t.Errorf("got %s with the steps %v", kind, part.Steps)
			}
		})
	}
}

func TestUnservableTensorLeavesTheRest(t *testing.T) {
	for name, c := range map[string]struct {
		graph []byte
		want  error
	}{
		"strings":        {initializer(8, 1, str(6, "a")), tensor.ErrUnsupported},
		"value_string":   {constant("value_string", str(4, "a")), tensor.ErrUnsupported},
		"value_strings":  {constant("value_strings", str(9, "a")), tensor.ErrUnsupported},
		"segment":        {initializer(2, 1, msg(3), str(9, "a")), tensor.ErrUnsupported},
		"unknown, typed": {initializer(99, 1, ints(5, 1)), tensor.ErrUnsupported},
		"scattered": {constant("value", msg(5, vector("", 2, 2, ints(5, 1))), msg(5, ints(5, 2))),
			tensor.ErrUnsupported},
		"no type":          {initializer(0, 1, str(9, "a")), tensor.ErrMalformed},
		"no data":          {initializer(7, 1), tensor.ErrMalformed},
		"wrong field":      {initializer(7, 1, ints(5, 1)), tensor.ErrMalformed},
		"short raw":        {initializer(1, 1, str(9, "abc")), tensor.ErrMalformed},
		"long floats":      {initializer(1, 1, str(4, "abcdefgh")), tensor.ErrMalformed},
		"long external":    {initializer(2, 1, external("location", "data", "length", "2")), tensor.ErrMalformed},
		"huge claim":       {initializer(7, 1<<50, ints(7, 1)), tensor.ErrMalformed},
		"unplaced values":  {msg(15, msg(1, vector("t", 2, 1, str(9, "a"))), ints(3, 4)), tensor.ErrMalformed},
		"too few varints":  {initializer(7, 2, packed(7, 300)), tensor.ErrCorrupt},
		"too many varints": {initializer(7, 2, packed(7, 1, 2, 3)), tensor.ErrCorrupt},
		"open varint":      {initializer(7, 1, str(7, "\x01\x80")), tensor.ErrCorrupt},
		"split float":      {initializer(1, 2, str(4, "abcde"), str(4, "fgh")), tensor.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			tensors := parse(t, model(c.graph, weight("good"))).Tensors
			if _, err := fixture.Bytes(&tensors[0].Parts[0]); !errors.Is(err, c.want) || tensors[1].Err() != nil {
				t.Errorf("got %v, want %v", err, c.want)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	var deepGraph, deepType []byte
	for range 200 {
		deepGraph = msg(1, msg(5, msg(6, deepGraph)))
		deepType = msg(4, msg(1, deepType))
	}
	for name, c := range map[string]struct {
		data []byte
		want error
		says string
	}{
		"cut": {append(opening(7, 100), 0, 0), tensor.ErrTruncated,
			"has 4 bytes and should have at least 102"},
		"zeros":        {append(model(), 0, 0), tensor.ErrMalformed, "byte 4"},
		"group":        {model([]byte{0x0b}), tensor.ErrMalformed, "wire type 3"},
		"overrun":      {append(model(opening(5, 3)), str(2, "more")...), tensor.ErrMalformed, "claims 3 bytes"},
		"endless":      {opening(7, 1<<63), tensor.ErrMalformed, "claims"},
		"long varint":  {bytes.Repeat([]byte{0x88}, 12), tensor.ErrMalformed, "varint"},
		"negative dim": {model(initializer(1, -1)), tensor.ErrMalformed, "negative"},
		"overflow":     {model(initializer(7, 1<<62)), tensor.ErrMalformed, "overflows"},
		"rank":         {model(msg(5, msg(1, make([]byte, 65)))), tensor.ErrUnsupported, "dimensions"},
		"long name":    {model(weight(strings.Repeat("n", 1<<17))), tensor.ErrUnsupported, "name"},
		"deep graphs":  {model(deepGraph), tensor.ErrUnsupported, "nesting"},
		"deep types":   {model(msg(11, msg(2, deepType))), tensor.ErrUnsupported, "nesting"},
		"repeated name": {model(weight("w"), msg(1, bytes.Repeat(str(1, "w"), 20_000),
			str(3, strings.Repeat("n", 1<<16)))), tensor.ErrUnsupported, "header"},
		"missing file": {model(initializer(2, 1, external("location", "gone"))), fs.ErrNotExist, "gone"},
		"no location":  {model(initializer(2, 1, external())), tensor.ErrMalformed, "location"},
		"bad offset": {model(initializer(2, 1, external("location", "data", "offset", "-1"))),
			tensor.ErrMalformed, "offset"},
	} {
		_, err := onnx.Parse(fixture.File("model.onnx", c.data), siblings)
		if !errors.Is(err, c.want) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %v with %q", name, err, c.want, c.says)
		}
	}
}

func TestEveryCutIsTruncated(t *testing.T) {
	data := model(weight(strings.Repeat("w", 200)))
	for size := range data {
		_, err := onnx.Parse(fixture.File("model.onnx", data[:size]), siblings)
		if !errors.Is(err, tensor.ErrTruncated) {
			t.Errorf("at %d bytes: %v", size, err)
		}
	}
}

func TestSparse(t *testing.T) {
	values := msg(1, vector("s", 2, 2, str(9, "ab")))
	var got []string
	for _, s := range parse(t, model(
		msg(15, values, msg(2, vector("", 7, 2, ints(7, 1, 5))), ints(3, 2, 3)),
		constant("sparse_value", msg(22, values, msg(2, ints(1, 2, 2), ints(2, 7), ints(7, 0, 1, 1, 2)),
			packed(3, 2, 3))),
		msg(15, msg(1, vector("none", 1, 0)), ints(3, 4)),
	)).Tensors {
		got = append(got, fmt.Sprintln(s.Name, s.Layout, s.Shape, s.Parts[0].Name, s.Parts[0].Shape,
			s.Parts[1].Name, s.Parts[1].Shape, s.Err()))
	}
	want := []string{
		"s sparse_coo [2, 3] indices [2] values [2] <nil>\n",
		"t sparse_coo [2, 3] indices [2, 2] values [2] <nil>\n",
		"none sparse_coo [4] indices [0] values [0] <nil>\n",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func asJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestConsumersFollowScopes(t *testing.T) {
	takes := func(number int, name, input string) []byte {
		return append([]byte{byte(number<<3 | 2)}, msg(1, str(1, input), str(3, name), str(4, "Op"))[1:]...)
	}
	data := slices.Concat(
		model(
			msg(1, str(1, ""), str(1, "w"), str(2, "y"), str(2, "z"), str(4, "Add")),
			msg(1,
				msg(5, msg(6, takes(1, "outer", "w"))),
				msg(5, msg(11, takes(1, "own", "w"), weight("w")),
					msg(11, takes(1, "input", "w"), msg(11, str(1, "w")))),
			),
			msg(1, str(4, "ConstantOfShape"), msg(5, str(1, "value"), msg(5))),
			msg(1, str(4, "Constant"), str(7, "custom"), msg(5, str(1, "value_int"))),
			constant("value", str(21, "reference")),
			weight("w"),
		),
		msg(20, msg(1, weight("start")), msg(2, takes(1, "step", "w"))),
		msg(25, takes(7, "formal", "w"), takes(7, "body", "t"),
			msg(7, str(2, "t"), str(4, "Constant"), msg(5, str(1, "value_int")))),
	)
	var got []string
	for _, each := range parse(t, data).Tensors {
		got = append(got, each.Name+" "+asJSON(t, each.Attributes["consumers"]))
	}
	want := []string{
		`w [{"input":0,"node":"own","op":"Op"}]`,
		`w [{"input":1,"node":"","op":"Add","output":"y"},{"input":0,"node":"outer","op":"Op"},` +
			`{"input":0,"node":"step","op":"Op"}]`,
		`start null`,
		`t [{"input":0,"node":"body","op":"Op"}]`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}

func TestMetadata(t *testing.T) {
	array := msg(1, ints(1, 1), msg(2, msg(1, str(2, "batch")), msg(1, ints(1, 3)), msg(1)))
	list := msg(4, msg(1, msg(5, ints(1, 8), msg(2, msg(1, ints(1, 7))))))
	parsed := parse(t, slices.Concat(
		str(2, "maker"), model(msg(11, str(1, "x"), msg(2, array))), msg(7, msg(12, str(1, "y"), msg(2, list))),
		msg(8, ints(2, 21)), msg(14, str(1, "producer_name"), str(2, "mine")), float(99, 0),
	))
	want := `{"inputs":[{"dtype":"float32","name":"x","shape":["batch",3,null]}],` +
		`"onnx.producer_name":"maker","opsets":{"ai.onnx":21},` +
		`"outputs":[{"name":"y","sequence":{"map":{"key":"string","value":{"dtype":"int64"}}}}],"producer_name":"mine"}`
	if got := asJSON(t, parsed.Metadata); got != want || parsed.Format != "onnx" || parsed.Version != "10" {
		t.Errorf("got %s %s %s", parsed.Format, parsed.Version, got)
	}
}

// repeating is a graph of one initializer many times over, whose payload is never held.
type repeating struct {
	tensor.File
	start, unit         []byte
	stride, count, read int64
}

func (f *repeating) Size() int64 { return int64(len(f.start)) + f.stride*f.count }

func (f *repeating) ReadAt(p []byte, offset int64) (int, error) {
	f.read += int64(len(p))
	clear(p)
	for i := range p {
		if at := offset + int64(i-len(f.start)); at < 0 {
			p[i] = f.start[offset+int64(i)]
		} else if at%f.stride < int64(len(f.unit)) {
			p[i] = f.unit[at%f.stride]
		}
	}
	return len(p), nil
}

func TestPayloadsAreNotRead(t *testing.T) {
	for count, size := range map[int64]uint64{2: 5 << 30, 16384: 64 << 10} {
		inner := append(vector("w", 2, int64(size)), opening(9, size)...)
		file := &repeating{unit: append(opening(5, uint64(len(inner))+size), inner...), count: count}
		file.stride = int64(len(file.unit)) + int64(size)
		file.start = opening(7, uint64(file.stride*count))
		parsed, err := onnx.Parse(file, siblings)
		if err != nil {
			t.Fatal(err)
		}
		last := parsed.Tensors[count-1].Parts[0]
		if last.Offset != file.Size()-int64(size) || file.read > file.Size()/100 {
			t.Errorf("read %d of %d bytes; the last tensor is at %d", file.read, file.Size(), last.Offset)
		}
	}
}
