package zt_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/test/fixture"
)

func checkError(t *testing.T, err, kind error, says string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), says) {
		t.Errorf("got %v, want a %q that says %q", err, kind, says)
	}
}

func TestRefusedFiles(t *testing.T) {
	one := func(object any) []byte { return v12(eight, m{"w": object}) }
	shaped := func(shape any) []byte { return one(with(dense(nil), m{"shape": shape})) }
	nested := func(head byte) []byte {
		value := cbor.RawMessage(append(bytes.Repeat([]byte{head}, 200), 0))
		return bytes.Replace(one(with(dense(nil), m{"attributes": m{"a": bytes.Repeat([]byte{7}, len(value)-2)}})),
			must(cbor.Marshal(bytes.Repeat([]byte{7}, len(value)-2))), value, 1)
	}
	for kind, cases := range map[error]map[string][]byte{
		tensor.ErrUnsupported: {
			"65 dimensions":     shaped(make([]int, 65)),
			"levels of nesting": nested(0x81),
			"over the limit":    nested(0xc6),
		},
		tensor.ErrTruncated: {
			"does not end with": build("ZTEN0001", eight, []int{}, ""),
		},
		tensor.ErrMalformed: {
			"not a zTensor file":  []byte("ZTEN9999"),
			"cannot be in a file": slices.Concat([]byte("ZTEN1000"), eight, []byte("ZTEN1000")),
			"not valid CBOR": slices.Concat([]byte("ZTEN1000\xa5"), littleEndian(uint64(1)),
				[]byte("ZTEN1000")),
			"is not a CBOR map":  sealed(nil, 5),
			"no map of objects":  sealed(nil, m{"Objects": m{}}),
			"attributes are not": sealed(nil, m{"objects": m{}, "attributes": 1}),
			"is not text":        v12(eight, pairs{1, dense(nil)}),
			"duplicate map key":  one(pairs{"shape", []int{1}, "shape", []int{2}}),
			"two components named": one(with(dense(nil),
				m{"components": pairs{"a", blob("u8", 1), "a", blob("u8", 2)}})),
			`"w": it has no shape`:      shaped(nil),
			"not an unsigned":           shaped([]int{-1}),
			"too large to count":        shaped([]uint64{1 << 40, 1 << 40}),
			"63 bits":                   shaped([]uint64{0, 1 << 63}),
			"no offset":                 one(dense(m{"offset": nil})),
			`key "offset"`:              one(dense(m{"offset": -1})),
			"9 bytes at offset 64 lie":  one(dense(m{"length": 9})),
			"at offset 0 lie":           one(dense(m{"offset": 0})),
			"18446744073709551615 byte": one(dense(m{"length": uint64(math.MaxUint64)})),
			"has no name":               v0(eight, recordV0(m{"name": nil})),
			`duplicate key "name"`:      v0(eight, pairs{"name", "a", "name", "b"}),
			"10 bytes at offset 64 lie": v0(eight, recordV0(m{"size": 10})),
		},
	} {
		for says, file := range cases {
			t.Run(says, func(t *testing.T) {
				_, err := parse(file)
				checkError(t, err, kind, says)
			})
		}
	}
}

func TestFaultCostsOneTensor(t *testing.T) {
	sparse := func(layout string, components m) m {
		return m{"shape": []int{2, 2}, "format": layout, "components": components}
	}
	for kind, cases := range map[error]map[string]m{
		tensor.ErrUnsupported: {`encoding "lz4"`: dense(m{"encoding": "lz4"})},
		tensor.ErrCorrupt: {
			"zstd": sparse("custom", m{"a": with(blob("u8", 8), m{"encoding": "zstd"})}),
		},
		tensor.ErrMalformed: {
			"holds 4 bytes":       dense(m{"length": 4}),
			"holds 12 bytes":      dense(m{"encoding": "zstd", "uncompressed_length": 12}),
			"impossible":          dense(m{"encoding": "zstd", "uncompressed_length": uint64(1 << 63)}),
			"no dtype":            dense(m{"dtype": nil}),
			"stored as uint8":     dense(m{"type": "f8_e5m2"}),
			"too large":           with(dense(nil), m{"shape": []int64{1 << 62}}),
			`no "data"`:           with(dense(nil), m{"components": m{}}),
			"component":           sparse("custom", nil),
			"holds 7 bytes":       sparse("custom", m{"a": blob("f32", 7)}),
			"uint8 [3] takes 3":   sparse("sparse_csr", m{"indptr": blob("u8", 2)}),
			"3 indices for 2 val": sparse("sparse_csr", m{"values": blob("f32", 8), "indices": blob("u8", 3)}),
			"needs 2 for each":    sparse("sparse_coo", m{"values": blob("f32", 8), "coords": blob("u8", 2)}),
		},
	} {
		for says, object := range cases {
			t.Run(says, func(t *testing.T) {
				model := mustParse(t, v12(eight, pairs{"bad", object, "good", dense(nil)}))
				checkError(t, model.Tensors[0].Err(), kind, says)
				checkPart(t, &model.Tensors[1].Parts[0], "", tensor.Float32, tensor.Shape{2}, eight)
			})
		}
	}
	model := mustParse(t, v0(eight, recordV0(m{"data_endianness": "middle"})))
	checkError(t, model.Tensors[0].Err(), tensor.ErrUnsupported, `"middle"`)
}

// oversized pretends to be a 1.2 file whose manifest is one byte over the limit.
type oversized struct{}

func (oversized) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) > 8 {
		return 0, io.ErrShortBuffer
	}
	switch offset {
	case 8:
		return copy(p, "\xa0"), nil
	case 8 + 1<<30 + 1:
		return copy(p, littleEndian(uint64(1<<30+1))), nil
	}
	return copy(p, "ZTEN1000"), nil
}
func (oversized) Name() string { return "m.zt" }
func (oversized) Size() int64  { return 8 + 1<<30 + 1 + 16 }

func TestManifestCap(t *testing.T) {
	_, err := zt.Parse(oversized{}, nil)
	checkError(t, err, tensor.ErrUnsupported, "bytes of header")
}

func fixtures(tb testing.TB, folder string) map[string][]byte {
	files := map[string][]byte{}
	for _, path := range must(filepath.Glob(fixture.Path(folder + "/*.zt"))) {
		files[path] = must(os.ReadFile(path))
	}
	if len(files) == 0 {
		tb.Fatal("no fixtures")
	}
	return files
}

func TestEveryCutSaysTruncated(t *testing.T) {
	for path, data := range fixtures(t, "zt1") {
		for size := range data {
			if size == 16 && bytes.HasPrefix(data, []byte("ZTEN0001")) {
				continue // The magic and eight zeros are a whole 0.1 file.
			}
			if _, err := parse(data[:size]); !errors.Is(err, tensor.ErrTruncated) {
				t.Errorf("%s cut to %d bytes: %v", path, size, err)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, data := range fixtures(f, "zt1") {
		f.Add(data)
	}
	f.Add(v2(m{"objects": m{"w": denseV2(nil)}}))
	f.Add(v0(make([]byte, 20),
		recordV0(m{"layout": "sparsecoo", "size": 12, "note": pairs{1, cbor.Tag{Number: 9, Content: 1}}})))
	f.Fuzz(func(t *testing.T, data []byte) {
		model, err := parse(data)
		checkFuzzed(t, model, err)
	})
}

func checkFuzzed(t *testing.T, model *tensor.Model, err error) {
	if err != nil {
		if !errors.Is(err, tensor.ErrMalformed) && !errors.Is(err, tensor.ErrTruncated) &&
			!errors.Is(err, tensor.ErrUnsupported) {
			t.Fatalf("an error of no kind: %v", err)
		}
		return
	}
	for _, found := range model.Tensors {
		readable := true
		for _, part := range found.Parts {
			if part.Err != nil || part.Size > 1<<20 || len(part.Steps) > 0 && part.Steps[0].Size() > 1<<20 {
				readable = false
				continue
			}
			if size, known := part.DType.Size(part.Shape); known && size != part.Size {
				t.Fatalf("%s %s has %d bytes", part.DType, part.Shape, part.Size)
			}
			got, err := fixture.Bytes(&part)
			if err == nil && int64(len(got)) != part.Size || err != nil && len(part.Steps) == 0 {
				t.Fatalf("read %d of %d bytes: %v", len(got), part.Size, err)
			}
			readable = readable && err == nil
		}
		if !readable {
			continue
		}
		if err := model.Rules(&found, openPart); err != nil && !errors.Is(err, tensor.ErrMalformed) {
			t.Fatalf("a breach of no rule: %v", err)
		}
	}
}
