package zt_test

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/test/fixture"
)

type m = map[string]any

// pairs is a CBOR map that keeps its order, and whose keys may repeat or be anything.
type pairs []any

func (p pairs) MarshalCBOR() ([]byte, error) {
	list, err := cbor.Marshal([]any(p))
	if err != nil {
		return nil, err
	}
	return slices.Concat([]byte{0xbf}, list[1:], []byte{0xff}), nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// build puts data at offset 64.
func build(magic string, data []byte, manifest any, closing string) []byte {
	encoded := must(cbor.Marshal(manifest))
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(encoded)))
	return slices.Concat([]byte(magic), make([]byte, 56), data, encoded, length, []byte(closing))
}

func v0(data []byte, records ...any) []byte { return build("ZTEN0001", data, records, "") }

func sealed(data []byte, manifest any) []byte { return build("ZTEN1000", data, manifest, "ZTEN1000") }

func v12(data []byte, objects any) []byte {
	return sealed(data, m{"version": "1.2.0", "objects": objects})
}

func with(base, changes m) m {
	maps.Copy(base, changes)
	return base
}

func blob(dtype string, length int) m { return m{"dtype": dtype, "offset": 64, "length": length} }

// dense is a float32 [2] at offset 64, with changes to its component.
func dense(changes m) m {
	return m{"shape": []int{2}, "format": "dense", "components": m{"data": with(blob("f32", 8), changes)}}
}

// recordV0 is like dense, for a manifest of version 0.1.
func recordV0(changes m) m {
	return with(m{"name": "w", "dtype": "float32", "shape": []int{2}, "offset": 64, "size": 8}, changes)
}

var eight = []byte{1, 2, 3, 4, 5, 6, 7, 8}

func compress(data []byte) []byte { return must(zstd.NewWriter(nil)).EncodeAll(data, nil) }

func littleEndian(values ...any) (data []byte) {
	for _, value := range values {
		data = must(binary.Append(data, binary.LittleEndian, value))
	}
	return data
}

func parse(data []byte) (*tensor.Model, error) { return zt.Parse(fixture.File("m.zt", data), nil) }

func mustParse(t *testing.T, data []byte) *tensor.Model {
	t.Helper()
	model, err := parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func checkPart(t *testing.T, part *tensor.Part, name string, dtype tensor.DType, shape tensor.Shape, want []byte) {
	t.Helper()
	if part.Name != name || part.DType != dtype || !slices.Equal(part.Shape, shape) || part.Size != int64(len(want)) {
		t.Errorf("got %q %s %s of %d bytes, want %q %s %s of %d",
			part.Name, part.DType, part.Shape, part.Size, name, dtype, shape, len(want))
	}
	if got, err := fixture.Bytes(part); err != nil || !bytes.Equal(got, want) {
		t.Errorf("part %q holds %v, %v; want %v", name, got, err, want)
	}
}
