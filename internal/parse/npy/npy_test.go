package npy_test

import (
	"bytes"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/npy"
	"tensorfs/internal/test/fixture"
)

func TestParseType(t *testing.T) {
	for descr, want := range map[string]npy.Type{
		"<f4": {tensor.Float32, 4, false}, "i8": {tensor.Int64, 8, false}, ">c16": {tensor.Complex128, 16, true},
		">u1": {tensor.Uint8, 1, false}, "|b1": {tensor.Bool, 1, false}, "<V2": {tensor.Unknown("|V2"), 2, false},
		">U3": {tensor.Unknown("<U3"), 12, true}, "<f16": {tensor.Unknown("<f16"), 16, false},
		"<M8[ns]": {tensor.Unknown("<M8[ns]"), 8, false}, "|S0": {tensor.Unknown("|S0"), 0, false},
	} {
		if got, ok := npy.ParseType(descr); !ok || got != want {
			t.Errorf("%q: got %+v, %v; want %+v", descr, got, ok, want)
		}
	}
	for _, descr := range []string{
		"", "|O", "|O8", "<f3", "<f4[s]", "<M4", "<M8[x]", "<U999999999", "|V9999999999", "|S-1",
	} {
		if got, ok := npy.ParseType(descr); ok {
			t.Errorf("%q is taken as %+v", descr, got)
		}
	}
}

func TestDescr(t *testing.T) {
	for dtype, want := range map[tensor.DType]string{
		tensor.Bool: "|b1", tensor.Int8: "|i1", tensor.Float16: "<f2", tensor.Complex128: "<c16",
		tensor.BFloat16: "", tensor.Float8E5M2: "", "q4_k": "", tensor.Unknown("float32"): "",
	} {
		if got, ok := npy.Descr(dtype); got != want || ok != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", dtype, got, ok, want)
		}
	}
}

func TestSteps(t *testing.T) {
	const stored = "abcdefgh"
	for _, c := range []struct {
		descr   string
		shape   tensor.Shape
		fortran bool
		want    string
	}{
		{"<i2", tensor.Shape{2, 2}, false, stored},
		{"<i2", tensor.Shape{1, 4, 1}, true, stored},
		{"<i8", nil, true, stored},
		{">S4", tensor.Shape{2}, false, stored},
		{">f4", tensor.Shape{2, 0, 2}, true, stored},
		{">i8", nil, false, "hgfedcba"},
		{">c8", nil, false, "dcbahgfe"},
		{">U2", nil, false, "dcbahgfe"},
		{"|u1", tensor.Shape{2, 4}, true, "acegbdfh"},
		{"|S2", tensor.Shape{2, 2}, true, "abefcdgh"},
		{">i2", tensor.Shape{2, 2}, true, "bafedchg"},
	} {
		element, _ := npy.ParseType(c.descr)
		steps := element.Steps(c.shape, c.fortran)
		got, err := fixture.Decode([]byte(stored), steps...)
		if err != nil || !bytes.Equal(got, []byte(c.want)) || (len(steps) == 0) != (c.want == stored) {
			t.Errorf("%+v: got %q in %d steps, %v", c, got, len(steps), err)
		}
	}
}
