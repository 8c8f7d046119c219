package formats_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"tensorfs/formats"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

var kept = fixture.Path("written/written-safetensors.safetensors")

func TestCopiesOnlyWhatIsUnaligned(t *testing.T) {
	file := must(os.ReadFile(kept))
	for skew := range 4 {
		data := append(make([]byte, skew, 4096), file...)[skew:]
		weight := must(must(formats.OpenBytes(data, nil)).Tensor("weight"))
		stored := &data[must(weight.Storage()).Offset]
		if &must(weight.Bytes())[0] != stored {
			t.Errorf("skew %d: Bytes made a copy", skew)
		}
		for _, got := range [][]float32{must(formats.Slice[float32](weight)), must(weight.Float32())} {
			shared := unsafe.Pointer(&got[0]) == unsafe.Pointer(stored)
			if shared != (skew == 0) || !slices.Equal(got, []float32{1, -2, 0.5, 4}) {
				t.Errorf("skew %d: got %v, shared: %t", skew, got, shared)
			}
		}
	}
	for _, noMmap := range []bool{false, true} {
		m := must(formats.Open(kept, &formats.Options{NoMmap: noMmap}))
		step := must(m.Tensor("step"))
		a, b := must(formats.Slice[int64](step)), must(formats.Slice[int64](step))
		if (&a[0] == &b[0]) == noMmap || a[0] != 7 {
			t.Errorf("NoMmap %t: got %v at %p and %p", noMmap, a, a, b)
		}
		m.Close()
	}
}

func TestATensorOfManyPiecesComesWhole(t *testing.T) {
	stored := fixture.Random(1, 1<<20+3)
	m := must(formats.OpenBytes(fixture.Safetensors(map[string][]byte{"w": stored}), nil))
	defer m.Close()
	got := must(must(m.Tensor("w")).Float32())
	if !slices.EqualFunc(got, stored, func(value float32, code byte) bool { return value == float32(code) }) {
		t.Error("the values differ from the bytes")
	}
}

func failure[T any](_ T, err error) error { return err }

func TestErrors(t *testing.T) {
	file := must(os.ReadFile(kept))
	save := func(data []byte) string { return fixture.Write(t, data, t.TempDir(), "case") }
	zt := open(t, save(fixture.ZT(map[string]fixture.Blob{
		"damaged": {Data: []byte{1, 2}, Digest: true, Edit: func(stored []byte, _, _ map[string]any) { stored[0]++ }},
		"huge": {Data: []byte{1}, Zstd: true, Edit: func(_ []byte, object, component map[string]any) {
			object["shape"], component["uncompressed_length"] = []int64{1 << 45}, int64(1<<45)
		}},
	})))
	huge := must(zt.Tensor("huge"))
	m, cutPath := open(t, save(file)), save(file)
	weight, cut := must(m.Tensor("weight")), must(open(t, cutPath).Tensor("weight"))
	reader, cutReader := must(weight.Open()), must(cut.Open())
	n, err := reader.ReadAt(make([]byte, 8), 12)
	if n != 4 || err != io.EOF { //nolint:errorlint // io wants it unwrapped
		t.Errorf("at the end: %d, %v", n, err)
	}
	for i, c := range [][2]error{
		{failure(formats.Open(t.TempDir()+"/case", nil)), fs.ErrNotExist},
		{failure(formats.Open(save([]byte("this is no model at all")), nil)), tensor.ErrMalformed},
		{failure(formats.Open(save(file[:len(file)-1]), nil)), tensor.ErrTruncated},
		{failure(m.Tensor("absent")), formats.ErrNotFound},
		{failure(weight.Part("values")), formats.ErrNotFound},
		{failure(formats.Slice[int32](weight)), formats.ErrType},
		{failure(formats.AsCSR[float32](weight)), formats.ErrType},
		{failure(must(zt.Tensor("damaged")).Bytes()), tensor.ErrCorrupt},
		{failure(huge.Bytes()), tensor.ErrUnsupported},
		{failure(huge.Float32()), tensor.ErrUnsupported},
		{failure(reader.ReadAt(nil, -1)), fs.ErrInvalid},
		{os.Truncate(cutPath, 10), nil},
		{failure(cut.Bytes()), tensor.ErrChanged},
		{failure(cutReader.ReadAt(make([]byte, 4), 0)), tensor.ErrChanged},
		{m.Close(), nil},
		{failure(weight.Bytes()), fs.ErrClosed},
		{failure(must(m.Tensor("step")).Float32()), fs.ErrClosed},
		{failure(reader.ReadAt(make([]byte, 4), 0)), fs.ErrClosed},
		{reader.Close(), nil},
		{failure(reader.ReadAt(make([]byte, 4), 0)), fs.ErrClosed},
	} {
		if !errors.Is(c[0], c[1]) || c[0] != nil && !strings.Contains(c[0].Error(), "/case") {
			t.Errorf("case %d: got %v, want %v and the file's name", i, c[0], c[1])
		}
	}
}

func TestSummaryListsEachTensor(t *testing.T) {
	m := open(t, kept)
	for _, word := range append(m.Names(), "float32", "[2, 2]") {
		if !strings.Contains(m.Summary(), word) {
			t.Errorf("%q is not in:\n%s", word, m.Summary())
		}
	}
}
