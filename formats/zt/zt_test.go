package zt_test

import (
	"math/big"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
)

func TestVersions(t *testing.T) {
	for name, want := range map[string]string{"v0_1": "0.1", "v1_0": "1.0", "v1_1": "1.1.0", "example": "1.2.0"} {
		model := mustParse(t, must(os.ReadFile("../../testdata/zt1/"+name+".zt")))
		if model.Format != "zt" || model.Version != want || model.Metadata != nil ||
			model.Tensors[0].Attributes != nil {
			t.Errorf("%s: got %s %s, %v, %v",
				name, model.Format, model.Version, model.Metadata, model.Tensors[0].Attributes)
		}
	}
}

func TestTypes(t *testing.T) {
	for _, c := range []struct {
		dtype, logical string
		want           tensor.DType
		elements       int64
	}{
		{"u8", "f8_e4m3fn", tensor.Float8E4M3FN, 8},
		{"u8", "f8_e5m2fnuz", tensor.Float8E5M2FNUZ, 8},
		{"f8_e4m3", "", tensor.Float8E4M3FN, 8},
		{"f32", "complex64", tensor.Complex64, 1},
		{"u8", "posit4", tensor.Unknown("posit4"), 16},
		{"f128", "", tensor.Unknown("f128"), 3},
	} {
		object := with(dense(m{"dtype": c.dtype, "type": c.logical}), m{"shape": []int64{c.elements}})
		checkPart(t, &mustParse(t, v12(eight, m{"w": object})).Tensors[0].Parts[0], "", c.want,
			tensor.Shape{c.elements}, eight)
	}
}

func TestDigests(t *testing.T) {
	for text, want := range map[string]string{
		"crc32c:0xE3069283":                  "crc32c:e3069283",
		"CRC32C:0XAB":                        "crc32c:000000ab",
		"crc32c:e3069283":                    "crc32c:e3069283",
		"sha256:" + strings.Repeat("AB", 32): "sha256:" + strings.Repeat("ab", 32),
		"blake3:Zm9v":                        "blake3:Zm9v",
	} {
		got := mustParse(t, v12(eight, m{"w": dense(m{"digest": text})})).Tensors[0].Parts[0].Digest
		if got.String() != want {
			t.Errorf("%s became %s, want %s", text, got, want)
		}
	}
}

func TestAttributesLoseNothing(t *testing.T) {
	huge := new(big.Int).Lsh(big.NewInt(-1), 80)
	attributes := pairs{
		1, "number", "1", "text", "1", "again", []int{1, 2}, nil, []byte{0xff}, huge,
		"time", cbor.Tag{Number: 1, Content: 5},
		"list", []any{-1, 0.5, []byte{1}, cbor.SimpleValue(99), m{}},
	}
	want := m{
		"1": "text", "1~2": "number", "1~3": "again", "[1, 2]": nil, "h'ff'": huge,
		"time": m{"tag": uint64(1), "value": uint64(5)},
		"list": []any{int64(-1), 0.5, []byte{1}, m{"simple": uint64(99)}, m{}},
	}
	object := with(dense(nil), m{"attributes": attributes})
	model := mustParse(t, sealed(eight, m{"attributes": attributes, "objects": m{"w": object}}))
	for _, got := range []m{model.Metadata, model.Tensors[0].Attributes} {
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	got := mustParse(t, v0(eight, recordV0(m{"Name": "custom", "note": true}))).Tensors[0]
	if want := (m{"Name": "custom", "note": true}); got.Name != "w" || !reflect.DeepEqual(got.Attributes, want) {
		t.Errorf("0.1: got %q with %v, want %v", got.Name, got.Attributes, want)
	}
}

func TestRepeatedNamesAndExtraComponentsStay(t *testing.T) {
	extra := with(dense(nil), m{"components": m{"data": blob("f32", 8), "scale": blob("u16", 4)}})
	tensors := mustParse(t, v12(eight, pairs{"w", dense(nil), "w", extra})).Tensors
	if len(tensors) != 3 || tensors[0].Name != "w" || tensors[1].Name != "w" || tensors[2].Name != "w/scale" {
		t.Fatalf("got %v", tensors)
	}
	checkPart(t, &tensors[2].Parts[0], "", tensor.Uint16, tensor.Shape{2}, eight[:4])
}

func TestUndeclaredSizesAreMeasured(t *testing.T) {
	coords := littleEndian([]uint64{0, 1, 2, 3})
	stored := compress(coords)
	components := m{
		"values": m{"offset": 64 + len(stored), "length": 8},
		"coords": m{"offset": 64, "length": len(stored), "encoding": "zstd"},
	}
	object := m{"dtype": "float32", "shape": []int{4, 4}, "format": "sparse_coo", "components": components}
	got := mustParse(t, build("ZTEN1000", append(stored, eight...), m{"tensors": m{"w": object}}, "")).Tensors[0]
	checkPart(t, &got.Parts[0], "coords", tensor.Uint64, tensor.Shape{2, 2}, coords)
	checkPart(t, &got.Parts[1], "values", tensor.Float32, tensor.Shape{2}, eight)
}

func TestBigEndian(t *testing.T) {
	got := mustParse(t, v0(eight, recordV0(m{"data_endianness": "big"}))).Tensors[0]
	checkPart(t, &got.Parts[0], "", tensor.Float32, tensor.Shape{2}, []byte{4, 3, 2, 1, 8, 7, 6, 5})
}

func TestSparseBlobs(t *testing.T) {
	parts := func(layout, encoding string, data []byte) []tensor.Part {
		changes := m{"layout": layout, "encoding": encoding, "shape": []int{2, 9}, "size": len(data)}
		return mustParse(t, v0(data, recordV0(changes))).Tensors[0].Parts
	}
	values := littleEndian([]float32{1.5, 2.5})

	coo := parts("sparsecoo", "raw", littleEndian([]uint64{0, 7}, float32(1.5), []uint64{1, 4}, float32(2.5)))
	checkPart(t, &coo[0], "coords", tensor.Uint64, tensor.Shape{2, 2}, littleEndian([]uint64{0, 1, 7, 4}))
	checkPart(t, &coo[1], "values", tensor.Float32, tensor.Shape{2}, values)

	csr := parts("sparsecsr", "zstd", compress(littleEndian([]uint64{0, 1, 2, 7, 4}, values)))
	checkPart(t, &csr[0], "indices", tensor.Uint64, tensor.Shape{2}, littleEndian([]uint64{7, 4}))
	checkPart(t, &csr[1], "indptr", tensor.Uint64, tensor.Shape{3}, littleEndian([]uint64{0, 1, 2}))
	checkPart(t, &csr[2], "values", tensor.Float32, tensor.Shape{2}, values)

	checkPart(t, &parts("sparsecoo", "raw", nil)[0], "coords", tensor.Uint64, tensor.Shape{2, 0}, nil)
	checkPart(t, &parts("sparsecsr", "raw", eight)[0], "data", tensor.Uint8, tensor.Shape{8}, eight)
}

func manyTensors(count int) []byte {
	object := cbor.RawMessage(must(cbor.Marshal(dense(nil))))
	objects := make(map[string]cbor.RawMessage, count)
	for i := range count {
		objects["layers."+strconv.Itoa(i)] = object
	}
	return v12(eight, objects)
}

func TestMoreTensorsThanCBORAllowsByDefault(t *testing.T) {
	const count = 1<<17 + 1
	if got := len(mustParse(t, manyTensors(count)).Tensors); got != count {
		t.Errorf("got %d tensors, want %d", got, count)
	}
}

// BenchmarkMillionTensors compares Parse with decoding the same manifest into plain maps.
func BenchmarkMillionTensors(b *testing.B) {
	file := manyTensors(1_000_000)
	b.Run("Parse", func(b *testing.B) {
		for b.Loop() {
			must(parse(file))
		}
	})
	b.Run("maps", func(b *testing.B) {
		mode := must(cbor.DecOptions{MaxMapPairs: 1 << 20}.DecMode())
		for b.Loop() {
			must(mode.UnmarshalFirst(file[64+len(eight):], new(any)))
		}
	})
}

func TestScalar(t *testing.T) {
	object := with(dense(m{"dtype": "f64"}), m{"shape": []int{}})
	checkPart(t, &mustParse(t, v12(eight, m{"w": object})).Tensors[0].Parts[0], "", tensor.Float64,
		tensor.Shape{}, eight)
}
