package show

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"syscall"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/cli/exit"
	"tensorfs/internal/model/load"
	"tensorfs/internal/test/fixture"
)

func request(dtype tensor.DType, values any, rows string, shape ...int64) *Request {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	size := int64(len(data))
	m, err := load.Bytes(fixture.Safetensors(map[string][]byte{"w": data}), load.Options{})
	if err != nil {
		panic(err)
	}
	stored := m.Header().Tensors[0].Parts[0]
	part := tensor.Part{DType: dtype, Shape: shape, Size: size, Length: size, File: stored.File, Offset: stored.Offset}
	r := &Request{Store: m.Store(), Tensor: new(array.Of(&part).Dense("w"))}
	if rows != "" {
		_ = r.Rows.Set(rows)
	}
	return r
}

func TestTextIsNumpys(t *testing.T) {
	ramp := make([]int16, 2000)
	for i := range ramp {
		ramp[i] = int16(i)
	}
	for want, r := range map[string]*Request{
		"[ 0.1  -2.25   nan]": request(tensor.Float32, []float32{0.1, -2.25, float32(math.NaN())},
			"", 3),
		"[1.0e-005 2.5e+100]":                 request(tensor.Float64, []float64{1e-5, 2.5e100}, "", 2),
		"[0.1]":                               request(tensor.Float16, []uint16{0x2e66}, "", 1),
		"[1. +2.5j 0.5-1.j ]":                 request(tensor.Complex64, []complex64{1 + 2.5i, 0.5 - 1i}, "", 2),
		"18446744073709551615":                request(tensor.Uint64, uint64(math.MaxUint64), ""),
		"[[[ True]]\n\n [[False]]]":           request(tensor.Bool, []bool{true, false}, "", 2, 1, 1),
		"[   0    1    2 ... 1997 1998 1999]": request(tensor.Int16, ramp, "", 2000),
		"[1998 1999]":                         request(tensor.Int16, ramp, "-1", 1000, 2),
		"[]":                                  request(tensor.Int16, ramp, "5:5", 1000, 2),
	} {
		var out strings.Builder
		if err := r.Text(t.Context(), &out, 0, false); err != nil || out.String() != want+"\n" {
			t.Errorf("got %q, %v; want %q", out.String(), err, want)
		}
	}
}

func TestRowsAsBytes(t *testing.T) {
	for rows, want := range map[string]string{
		"2:": "def", ":-2": "abc", "1": "", "4": "",
		"0:5": "", "-5:": "", "2:0": "",
	} {
		var out bytes.Buffer
		err := request(tensor.Uint4, []byte("abcdef"), rows, 4, 3).Bytes(t.Context(), &out)
		if out.String() != want || (want == "") != (err != nil && exit.Of(err) == exit.Usage) {
			t.Errorf("--rows %s: got %q, %v; want %q", rows, out.String(), err, want)
		}
	}
}

func TestColumns(t *testing.T) {
	const letters = "abcdefghijkl"
	for _, c := range []struct {
		dtype                      tensor.DType
		shape                      tensor.Shape
		rows, columns, bytes, text string // "!" is a refusal
	}{
		{tensor.Uint8, tensor.Shape{3, 4}, "", "1:3", "bcfgjk", "[[ 98  99]\n [102 103]\n [106 107]]"},
		{tensor.Uint8, tensor.Shape{3, 4}, "1:", "-1", "hl", "[104 108]"},
		{tensor.Uint8, tensor.Shape{3, 4}, "1", "2", "g", "103"},
		{tensor.Uint8, tensor.Shape{3, 4}, "", ":", letters, ""},
		{tensor.Uint8, tensor.Shape{3, 4}, "", "2:2", "", "[]"},
		{tensor.Uint8, tensor.Shape{2, 2, 3}, "1", "1:", "hikl", "[[104 105]\n [107 108]]"},
		{tensor.Uint8, tensor.Shape{12}, "", ":2", "ab", "[97 98]"},
		{tensor.Uint16, tensor.Shape{2, 3}, "", "1", "cdij", ""},
		{tensor.Uint4, tensor.Shape{3, 8}, "", "2:4", "bfj", ""},
		{tensor.Uint4, tensor.Shape{3, 8}, "", "1", "!", "[6 6 6]"},
		{tensor.Uint8, tensor.Shape{12}, "1", "1", "!", "!"},
		{tensor.Uint8, tensor.Shape{3, 4}, "", "4", "!", "!"},
	} {
		r := request(c.dtype, []byte(letters), c.rows, c.shape...)
		_ = r.Columns.Set(c.columns)
		outcome := func(write func(*bytes.Buffer) error) string {
			var out bytes.Buffer
			if err := write(&out); exit.Of(err) == exit.Usage {
				return "!"
			} else if err != nil {
				t.Error(err)
			}
			return strings.TrimSuffix(out.String(), "\n")
		}
		data := outcome(func(out *bytes.Buffer) error { return r.Bytes(t.Context(), out) })
		text := outcome(func(out *bytes.Buffer) error { return r.Text(t.Context(), out, 0, false) })
		if data != c.bytes || c.text != "" && text != c.text {
			t.Errorf("%v: got %q and %q", c, data, text)
		}
	}
	r := request(tensor.Complex64, []complex64{1, 2i, 3, 4i}, "", 2, 2)
	_ = r.Columns.Set("1")
	var out strings.Builder
	if err := r.Text(t.Context(), &out, 0, false); out.String() != "[0.+2.j 0.+4.j]\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestDamageWritesNothing(t *testing.T) {
	r := request(tensor.Uint8, []byte("abc"), "", 3)
	r.Tensor.Parts[0].Digest = &tensor.Digest{Algorithm: "crc32", Sum: "00000001"}
	var out bytes.Buffer
	for _, err := range []error{
		r.Bytes(t.Context(), &out), r.Float32(t.Context(), &out),
		r.Text(t.Context(), &out, 0, false),
	} {
		if exit.Of(err) != exit.Source || out.Len() > 0 {
			t.Errorf("got %q, %v", out.String(), err)
		}
	}
}

type closedPipe struct{}

func (closedPipe) Write([]byte) (int, error) { return 0, syscall.EPIPE }

func TestClosedPipe(t *testing.T) {
	r := request(tensor.Uint8, []byte("abc"), "", 3)
	for _, err := range []error{r.Bytes(t.Context(), closedPipe{}), r.Text(t.Context(), closedPipe{}, 0, false)} {
		if !errors.Is(err, syscall.EPIPE) {
			t.Errorf("got %v", err)
		}
	}
}

func TestFindRepeatedName(t *testing.T) {
	m := &tensor.Model{Tensors: []tensor.Tensor{
		*request(tensor.Uint8, []byte("a"), "", 1).Tensor, *request(tensor.Uint8, []byte("bc"), "", 2).Tensor,
	}}
	for name, i := range map[string]int{"w": 0, "w.bin": 0, "w~2": 1, "w~2.bin": 1} {
		if got, err := Find(m, name); got != &m.Tensors[i] {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}
