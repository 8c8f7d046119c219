package safetensors_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func written(t *testing.T, w *safetensors.Writer) []byte {
	t.Helper()
	var out bytes.Buffer
	if n, err := w.WriteTo(&out); err != nil || n != int64(out.Len()) {
		t.Fatalf("counted %d of %d bytes: %v", n, out.Len(), err)
	}
	return out.Bytes()
}

func TestWriterRefuses(t *testing.T) {
	var w safetensors.Writer
	one := tensor.FromSlice(nil, []int8{1})
	succeed(t, w.Add("taken", one))
	before := written(t, &w)
	for i, c := range [][2]error{
		{w.Add("taken", one), fs.ErrExist},
		{w.Add("a", tensor.FromSlice(tensor.Shape{3}, []int8{1})), fs.ErrInvalid},
		{w.Add("a", tensor.FromBytes(tensor.Int8, tensor.Shape{-1}, nil)), fs.ErrInvalid},
		{w.Add("a", tensor.FromReader(tensor.Int64, tensor.Shape{1 << 62}, nil)), fs.ErrInvalid},
		{w.Add("a", tensor.Array{}), fs.ErrInvalid},
		{w.Add("a", tensor.FromSlice(nil, []complex128{1})), tensor.ErrUnsupported},
		{w.Add("__metadata__", one), tensor.ErrUnsupported},
		{w.Add("\xff", one), tensor.ErrUnsupported},
		{w.SetMetadata("a", "\xff"), fs.ErrInvalid},
	} {
		if !errors.Is(c[0], c[1]) || strings.Contains(c[0].Error(), "file already") {
			t.Errorf("case %d: got %v, want %v", i, c[0], c[1])
		}
	}
	if !bytes.Equal(before, written(t, &w)) {
		t.Error("a refused call changed the file")
	}
}

func TestWriterStreams(t *testing.T) {
	for _, stream := range []string{"", "abc", "abcde"} {
		var w safetensors.Writer
		succeed(t, w.Add("a", tensor.FromReader(tensor.Int32, nil, strings.NewReader(stream))))
		dir := t.TempDir()
		err := w.WriteFile(dir + "/out")
		if left, _ := os.ReadDir(dir); !errors.Is(err, fs.ErrInvalid) || len(left) > 0 {
			t.Errorf("%q: %v, leaving %v", stream, err, left)
		}
	}
	var w safetensors.Writer
	succeed(t, w.Add("a", tensor.FromReader(tensor.Int32, nil, strings.NewReader("abcd"))))
	if !bytes.HasSuffix(written(t, &w), []byte("abcd")) {
		t.Error("the stream's bytes are missing")
	}
	if _, err := w.WriteTo(io.Discard); err == nil {
		t.Error("a stream was written twice")
	}
}

func TestWriteThenReadInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	dtypes := []tensor.DType{
		tensor.Uint8, tensor.BFloat16, tensor.Float32, tensor.Int64, tensor.Complex64, tensor.Float8E5M2,
	}
	for range 200 {
		arrays := make([]tensor.Array, random.IntN(8))
		data := make([][]byte, len(arrays))
		name := func(i int) string { return fmt.Sprintf("é\"\\\n/%d", i) }
		for i := range arrays {
			dtype, shape := dtypes[random.IntN(len(dtypes))], tensor.Shape(nil)
			for range random.IntN(4) {
				shape = append(shape, random.Int64N(6))
			}
			size, _ := dtype.Size(shape)
			data[i] = fixture.Random(byte(i), int(size))
			arrays[i] = tensor.FromBytes(dtype, shape, data[i])
		}
		shuffled := func() []byte {
			var w safetensors.Writer
			for _, i := range random.Perm(len(arrays)) {
				succeed(t, w.Add(name(i), arrays[i]), w.SetMetadata(name(i), name(i+1)))
			}
			return written(t, &w)
		}
		file := shuffled()
		m, err := formats.OpenBytes(file, nil)
		succeed(t, err)
		if m.Len() != len(arrays) || !bytes.Equal(file, shuffled()) {
			t.Fatalf("the order of adding shows in %q", file)
		}
		for i, want := range arrays {
			got, err := m.Tensor(name(i))
			succeed(t, err)
			read, err := got.Bytes()
			note, _ := m.Metadata(name(i))
			if err != nil || !bytes.Equal(read, data[i]) || got.DType() != want.DType ||
				!slices.Equal(got.Shape(), want.Shape) || note != name(i+1) {
				t.Fatalf("tensor %d of %q: %v", i, file, err)
			}
		}
		succeed(t, m.Close())
	}
}

// The expected values for the checked-in file come from Python's safetensors package.
func TestWriterStillGivesTheKeptFile(t *testing.T) {
	var w safetensors.Writer
	succeed(t, w.SetMetadata("format", "pt"),
		w.Add("weight", tensor.FromSlice(tensor.Shape{2, 2}, []float32{1, -2, 0.5, 4})),
		w.Add("step", tensor.FromSlice(nil, []int64{7})),
		w.Add("mask", tensor.FromBytes(tensor.Bool, tensor.Shape{3}, []byte{1, 0, 1})),
		w.Add("empty", tensor.FromBytes(tensor.Float16, tensor.Shape{0, 2}, nil)))
	kept, err := os.ReadFile(fixture.Path("written/written-safetensors.safetensors"))
	if got := written(t, &w); err != nil || !bytes.Equal(got, kept) {
		t.Errorf("got %q, want %q: %v", got, kept, err)
	}
}
