package zt_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/big"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/test/fixture"
)

type parts = map[string]tensor.Array

func succeed(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func written(t *testing.T, w *zt.Writer) []byte {
	t.Helper()
	var file bytes.Buffer
	if n, err := w.WriteTo(&file); err != nil || n != int64(file.Len()) {
		t.Fatalf("WriteTo = %d, %v, and wrote %d bytes", n, err, file.Len())
	}
	return file.Bytes()
}

func TestWriteThenParse(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	dtypes := []tensor.DType{
		tensor.Bool, tensor.Int8, tensor.BFloat16, tensor.Float32, tensor.Complex64, tensor.Float8E5M2,
		tensor.Float8E8M0FNU, tensor.Float4E2M1FN, tensor.Float6E2M3FN, tensor.Int4, "q4_k", "q8_0",
		tensor.Unknown("q4_k"), tensor.Unknown("posit"),
	}
	for seed := range 40 {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		options := zt.Options{Version: []string{"1.2", "2"}[seed%2], Zstd: seed%4 > 1, Digest: "sha256"}
		arrays, contents := make([]tensor.Array, 12), map[string][]byte{}
		for i := range arrays {
			dtype := dtypes[random.IntN(len(dtypes))]
			shape := []tensor.Shape{{}, {0, 3}, {7}, {3, 256}, {5, 512}, {1 << 18}, {1<<18 + 1}}[random.IntN(7)]
			size, known := dtype.Size(shape)
			if !known {
				size = 5
			}
			contents[fmt.Sprintf("%02d", i)] = fixture.Random(byte(i), int(size))
			arrays[i] = tensor.FromBytes(dtype, shape, contents[fmt.Sprintf("%02d", i)])
		}
		write := func(cores int) []byte {
			runtime.GOMAXPROCS(cores)
			w := must(zt.NewWriter(&options))
			for _, i := range random.Perm(len(arrays)) {
				succeed(t, w.Add(fmt.Sprintf("%02d", i), arrays[i]))
			}
			return written(t, w)
		}
		file := write(1)
		if !bytes.Equal(file, write(5)) {
			t.Fatalf("seed %d: the bytes depend on the order or the cores", seed)
		}
		model := mustParse(t, file)
		if len(model.Tensors) != len(arrays) {
			t.Fatalf("seed %d: %d tensors", seed, len(model.Tensors))
		}
		for i, got := range model.Tensors {
			part, covered := &got.Parts[0], contents[got.Name]
			if options.Version == "1.2" {
				covered = file[part.Offset:][:part.Length]
			}
			if got.Layout != tensor.Dense || got.DType != arrays[i].DType ||
				got.Shape.String() != arrays[i].Shape.String() ||
				!bytes.Equal(must(fixture.Bytes(part)), contents[got.Name]) ||
				part.Digest.Sum != fixture.SHA256(covered) {
				t.Errorf("seed %d: %s %v came back as %s %s %v, or with other bytes",
					seed, arrays[i].DType, arrays[i].Shape, got.Layout, got.DType, got.Shape)
			}
		}
	}
}

func TestWrittenValuesAndTies(t *testing.T) {
	for _, version := range []string{"1.2", "2"} {
		w := must(zt.NewWriter(&zt.Options{Version: version}))
		once := tensor.FromReader(tensor.Uint8, tensor.Shape{8}, bytes.NewReader(eight))
		values := []any{
			nil, json.Number("-3"), json.Number("0.1"), []float32{1.5}, []byte{1}, []string(nil), m{"a": true},
		}
		succeed(t, w.SetMetadata("k", values), w.Add("b", once))
		succeed(t, w.AddObject("a", zt.Object{Shape: once.Shape, Parts: parts{"data": once}, TiedTo: "b"}))
		model := mustParse(t, written(t, w))
		want := []any{nil, int64(-3), 0.1, []any{1.5}, []byte{1}, []any{}, m{"a": true}}
		if !reflect.DeepEqual(model.Metadata["k"], want) {
			t.Errorf("%s: metadata %#v", version, model.Metadata)
		}
		if model.Tensors[0].Parts[0].Offset != model.Tensors[1].Parts[0].Offset {
			t.Errorf("%s: tied tensors do not share a blob", version)
		}
	}
}

func TestWriterErrors(t *testing.T) {
	for says, options := range map[string]zt.Options{
		`"1.2" or "2"`: {Version: "3"}, "crc32c": {Digest: "xxh3"}, "1 to 22": {Level: 23},
	} {
		_, err := zt.NewWriter(&options)
		checkError(t, err, fs.ErrInvalid, says)
	}
	one := tensor.FromSlice(tensor.Shape{1}, []float32{1})
	index := tensor.FromSlice(tensor.Shape{1}, []uint64{0})
	cycle := m{}
	cycle["self"] = cycle
	for _, options := range []zt.Options{{}, {Version: "2", Zstd: true}} {
		w := must(zt.NewWriter(&options))
		succeed(t, w.Add("a", one))
		checkError(t, w.Add("a", one), fs.ErrExist, `"a"`)
		checkError(t, w.Add("b", tensor.FromBytes(tensor.Int8, tensor.Shape{3}, eight)), fs.ErrInvalid, "8 bytes")
		checkError(t, w.Add("\xff", one), tensor.ErrUnsupported, "UTF-8")
		checkError(t, w.Add("b", tensor.FromBytes(tensor.Unknown("complex64"), nil, eight)),
			tensor.ErrUnsupported, "another")
		checkError(t, w.AddObject("b", zt.Object{Parts: parts{"data": index}, TiedTo: "a"}), fs.ErrInvalid, "sizes")
		checkError(t, w.AddObject("b", zt.Object{Parts: parts{"data": one}, TiedTo: "c"}),
			fs.ErrInvalid, "not been added")
		checkError(t, w.AddObject("b", zt.Object{
			Layout: tensor.SparseCSR,
			Shape:  tensor.Shape{2, 2},
			Parts:  parts{"values": one, "indices": index, "indptr": index},
		}), fs.ErrInvalid, "indptr")
		checkError(t, w.SetMetadata("k", cycle), tensor.ErrUnsupported, "nested")
		checkError(t, w.SetMetadata("k", struct{}{}), tensor.ErrUnsupported, "struct")
		succeed(t, w.Add("short", tensor.FromReader(tensor.Int8, tensor.Shape{3}, strings.NewReader("12"))))
		_, err := w.WriteTo(io.Discard)
		checkError(t, err, fs.ErrInvalid, `"short"`)
	}
	w := must(zt.NewWriter(&zt.Options{Version: "2"}))
	checkError(t, w.Add("", one), tensor.ErrUnsupported, "empty")
	checkError(t, w.SetMetadata("k", new(big.Int).Lsh(big.NewInt(1), 64)), tensor.ErrUnsupported, "64 bits")
}
