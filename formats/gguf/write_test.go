package gguf_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

const kindU8, kindI32, kindF32, kindBool = uint32(0), uint32(5), uint32(6), uint32(7)

func describe(t *testing.T, data []byte) *gguf.Source {
	t.Helper()
	source, err := gguf.Describe(fixture.File("m.gguf", data), fixture.Folder{})
	if err != nil {
		t.Fatal(err)
	}
	return source
}

// changed returns the source's metadata with keys set or, where the value is nil, removed.
func changed(source *gguf.Source, changes map[string]any) map[string]any {
	metadata := maps.Clone(source.Metadata)
	maps.Copy(metadata, changes)
	maps.DeleteFunc(metadata, func(_ string, value any) bool { return value == nil })
	return metadata
}

func newHeader(t *testing.T, source *gguf.Source, changes map[string]any) *gguf.Header {
	t.Helper()
	header, err := gguf.NewHeader(source, changed(source, changes))
	if err != nil {
		t.Fatal(err)
	}
	return header
}

func encode(header *gguf.Header, records ...gguf.Record) []byte {
	return header.Encode(len(records), func(i int) *gguf.Record { return &records[i] })
}

func wantEncoded(t *testing.T, got []byte, tensors, pairs int, fields ...any) {
	t.Helper()
	if want := pack([]byte("GGUF"), uint32(3), tensors, pairs, pack(fields...)); !bytes.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The gguf package wrote these files, with every type of value and of tensor.
func TestAnUnchangedHeaderIsWrittenByteForByte(t *testing.T) {
	for _, name := range []string{"types-little.gguf", "types-big.gguf"} {
		stored := load(t, name)
		source := describe(t, stored)
		var records []gguf.Record
		for _, each := range source.Tensors {
			number, _ := gguf.TypeNumber(tensor.DType(each.DType.String()))
			records = append(records, gguf.Record{Name: each.Name, Shape: each.Shape, Type: number, Size: each.Size()})
		}
		header := newHeader(t, source, nil)
		encoded := encode(header, records...)
		size := int64(len(encoded))
		if !header.IsAsStored || !bytes.HasPrefix(stored, encoded) {
			t.Errorf("%s: the header differs", name)
		}
		if start := source.Tensors[0].Parts[0].Offset; size+header.Padding(size) != start {
			t.Errorf("%s: a header of %d bytes is not padded to %d", name, size, start)
		}
	}
}

func TestChangedKeysKeepTheirTypeAndOrder(t *testing.T) {
	source := describe(t, build(0, 4, 0,
		"z", kindU8, []byte{1}, "gone", kindU32, uint32(2), "bytes", kindArray, kindU8, 1, []byte{3},
		"nan", kindF32, uint32(0x7fc00123)))
	header := newHeader(t, source, map[string]any{
		"z": json.Number("255"), "gone": nil, "bytes": []any{4, json.Number("5")},
		"general.sampling.temp": 2, "b": true, "a": []any{-1},
	})
	wantEncoded(t, encode(header), 0, 6,
		"z", kindU8, []byte{255}, "bytes", kindArray, kindU8, 2, []byte{4, 5}, "nan", kindF32, uint32(0x7fc00123),
		"a", kindArray, kindI32, 1, uint32(math.MaxUint32), "b", kindBool, []byte{1},
		"general.sampling.temp", kindF32, math.Float32bits(2))
	if header.IsAsStored {
		t.Error("the header passes for the stored one")
	}
}

func TestReplacingAKeyIsAChange(t *testing.T) {
	source := describe(t, build(0, 1, 0, "old", kindString, "x"))
	if newHeader(t, source, map[string]any{"old": nil, "new": "x"}).IsAsStored {
		t.Error("the header passes for the stored one")
	}
}

func TestABigEndianHeaderStaysBigEndian(t *testing.T) {
	source := describe(t, load(t, "types-big.gguf"))
	encoded := encode(newHeader(t, source, map[string]any{"zz": 258}))
	const want = "\x00\x00\x00\x00\x00\x00\x00\x02zz\x00\x00\x00\x05\x00\x00\x01\x02"
	if !strings.HasSuffix(string(encoded), want) {
		t.Errorf("it ends in %q", encoded[len(encoded)-len(want):])
	}
}

func TestOffsetsFollowTheAlignment(t *testing.T) {
	header := newHeader(t, describe(t, build(0, 0, 0)), map[string]any{gguf.AlignmentKey: 64})
	got := encode(header,
		gguf.Record{Name: "a", Shape: tensor.Shape{4, 32}, Type: q40, Size: 72},
		gguf.Record{Name: "b", Shape: tensor.Shape{16}, Type: f32, Size: 64},
		gguf.Record{Name: "c", Type: f32, Size: 4})
	wantEncoded(t, got, 3, 1, gguf.AlignmentKey, kindU32, uint32(64),
		"a", uint32(2), 32, 4, q40, 0, vector("b", 16, f32, 128), "c", uint32(0), f32, 192)
}

func TestJoiningASplitModelDropsItsKeys(t *testing.T) {
	first := build(0, 4, 0, splitKeys(0, 2, 0), "kept", kindString, "x")
	folder := fixture.Folder{part(2, build(0, 3, 0, splitKeys(1, 2, 0)))}
	source, err := gguf.Describe(part(1, first), folder)
	if err != nil {
		t.Fatal(err)
	}
	header := newHeader(t, source, nil)
	wantEncoded(t, encode(header), 0, 1, "kept", kindString, "x")
	if header.IsAsStored {
		t.Error("the first part would be served as the whole")
	}
}

func TestATokenThatIsNotUTF8SurvivesJSON(t *testing.T) {
	source := describe(t, build(0, 1, 0, "tokens", kindArray, kindString, 2, "\xff", "a"))
	header := newHeader(t, source, map[string]any{"tokens": []any{"\ufffd", "b"}})
	wantEncoded(t, encode(header), 0, 1, "tokens", kindArray, kindString, 2, "\xff", "b")
}

func typedSource(t *testing.T) *gguf.Source {
	return describe(t, build(0, 4, 0, "general.architecture", kindString, "llama", "byte", kindU8, []byte{1},
		"float", kindF32, uint32(0), "nested", kindArray, kindArray, 0))
}

func TestParseValueGivesTheKeysType(t *testing.T) {
	source := typedSource(t)
	for _, c := range []struct {
		key, text string
		want      any
	}{
		{"byte", " 255\n", uint8(255)},
		{"float", "0.1", float32(0.1)},
		{"float", "-Infinity", float32(math.Inf(-1))},
		{"llama.block_count", "3", uint32(3)},
		{"qwen3.block_count", "3", "3"},
		{"tokenizer.ggml.add_bos_token", "False", false},
		{"general.tags", "\ufeff[\"a\"]", []string{"a"}},
		{"tokenizer.chat_template.rag", " 1 ", " 1 "},
	} {
		got, err := gguf.ParseValue(source, source.Metadata, c.key, c.text)
		if err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s=%q: got %#v (%v), want %#v", c.key, c.text, got, err, c.want)
		}
	}
}

func TestValuesThatDoNotFitAreRefused(t *testing.T) {
	source := typedSource(t)
	for c := range slices.Chunk([]string{
		"byte", "256", "does not fit its type, uint8",
		"byte", "1.5", "does not fit",
		"float", "1e39", "does not fit",
		"float", "1e-50", "does not fit",
		"general.tags", `["a", 1]`, "at index 1",
		"general.tags", `["a"] x`, "text follows",
		"nested", "[]", "array of arrays",
		gguf.AlignmentKey, "24", "power of two",
		"split.count", "2", "split files",
		"llama.attention.sliding_window_pattern", "6", "depends on the model",
		"", "x", "a key needs",
	}, 3) {
		_, err := gguf.ParseValue(source, source.Metadata, c[0], c[1])
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s=%s: got %v, want %s", c[0], c[1], err, c[2])
		}
	}
	_, err := gguf.NewHeader(source, changed(source, map[string]any{"object": map[string]any{"a": 1}}))
	if err == nil || !strings.Contains(err.Error(), `"object"`) {
		t.Errorf("an object: got %v", err)
	}
}
