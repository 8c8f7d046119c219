package zt_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/test/fixture"
)

// withValue is a file whose one attribute is this CBOR, at depth 2.
func withValue(value string) []byte {
	return sealV2([]byte("\xa2\x67objects\xa0\x6aattributes\xa1\x61a" + value))
}

func TestV2RefusedFiles(t *testing.T) {
	one := func(object any) []byte { return v2(m{"objects": m{"w": object}}) }
	object := func(changes m) []byte { return one(with(denseV2(nil), changes)) }
	part := func(changes m) []byte { return one(denseV2(changes)) }
	shard := func(name string, changes m) []byte {
		return v2(m{"objects": m{}, "shards": m{name: with(m{"size": 48, "digest": "a:0"}, changes)}})
	}
	ending := func(end []byte) []byte { return slices.Concat([]byte(magic2), make([]byte, page), end) }
	for kind, cases := range map[error]map[string][]byte{
		tensor.ErrTruncated: {"48": []byte(magic2), "zTensor footer": part(nil)[:2*page]},
		tensor.ErrUnsupported: {
			"version 3":       ending(append(littleEndian([4]uint64{3: 3}), magic2...)),
			"bytes of header": ending(footer(page, 1<<30+1, 0)),
			"65 dimensions":   object(m{"shape": make([]int, 65)}),
		},
		tensor.ErrMalformed: {
			"but no length":               ending(footer(0, 0, 1)),
			"manifest is at offset 8":     ending(footer(8, 1, 0)),
			"manifest, 9 bytes":           ending(footer(page, 9, 0)),
			"manifest is damaged":         ending(footer(page, 1, 0)),
			"extraneous":                  withValue("\x00\x00"),
			"EOF":                         withValue("\x62a"),
			"a tag, at its byte 24":       withValue("\xc6\x00"),
			"indefinite":                  withValue("\x9f\xff"),
			"simple value":                withValue("\xf7"),
			"not UTF-8":                   withValue("\x61\xff"),
			"more bytes than":             withValue("\x19\x00\xff"),
			"a float":                     withValue("\xfa\x3f\x80\x00\x00"),
			"shortest form":               withValue("\xf9\x7e\x01"),
			"out of order":                withValue("\xa2\x62aa\x00\x61b\x00"),
			"duplicate key":               withValue("\xa2\x01\x00\x01\x00"),
			"32 levels":                   withValue(strings.Repeat("\x81", 31) + "\x00"),
			"expected a CBOR map":         one(1),
			`"objects" is missing`:        v2(m{}),
			`"attributes" is not a map`:   object(m{"attributes": nil}),
			"is not text":                 object(m{"attributes": map[int]int{1: 1}}),
			`attribute name ""`:           v2(m{"objects": m{}, "attributes": m{"": 1}}),
			`part name "a\x00"`:           object(m{"parts": m{"a\x00": partV2(nil)}}),
			`tensor name "aaa`:            v2(m{"objects": m{strings.Repeat("a", 1025): denseV2(nil)}}),
			"too large to count":          object(m{"shape": []uint64{1 << 32, 1 << 32}}),
			"no parts":                    object(m{"parts": m{}, "layout": "x"}),
			`unknown dtype "bool"`:        part(m{"dtype": "bool"}),
			`"bool" is stored as uint8`:   part(m{"type": "bool"}),
			`"type" is not text`:          part(m{"type": nil}),
			"two unsigned":                part(m{"blob": []int{page, 8, 0}}),
			"not two":                     part(m{"blob": []int{page, -8}}),
			"only one of":                 part(m{"decoded_length": 8}),
			"decoded length of":           part(m{"encoding": "x", "decoded_length": uint64(1 << 63)}),
			`digest "xxh3:aBc"`:           part(m{"digest": "xxh3:aBc"}),
			`digest "xxh3"`:               part(m{"digest": "xxh3"}),
			"at offset 0,":                part(m{"blob": []int{0, 0}}),
			"at offset 64,":               part(m{"blob": []int{64, 8}}),
			"runs past the footer":        part(m{"blob": []uint64{page, math.MaxUint64}}),
			"not in the manifest's table": part(m{"shard": "a"}),
			"holds 4 bytes":               part(m{"blob": []int{page, 4}}),
			"holds 9 bytes":               part(m{"encoding": "x", "decoded_length": 9}),
			"[4611686018427387906]":       object(m{"shape": []int{1<<62 + 2}}),
			`exactly ["data"]`:            object(m{"parts": m{"data": partV2(nil), "x": partV2(nil)}}),
			"partly overlap": object(m{"layout": "x", "parts": m{
				"a": partV2(nil), "b": partV2(m{"blob": []int{page, 4}}),
			}}),
			"overlap the 8 at 8192": object(m{"layout": "x", "parts": m{
				"a": partV2(m{"blob": []int{page, page + 4}}), "b": partV2(m{"blob": []int{2 * page, 8}}),
			}}),
			"at 12288": object(m{
				"layout": "x", "parts": m{"a": partV2(m{"blob": []int{2 * page, page + 4}})},
			}),
			`shard name "a/b"`:  shard("a/b", nil),
			`shard name ".a"`:   shard(".a", nil),
			`shard name "aaaaa`: shard(strings.Repeat("a", 65), nil),
			"size of 47":        shard("a", m{"size": 47}),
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

func TestV2AcceptedCBOR(t *testing.T) {
	for _, value := range []string{
		"\xf9\x7e\x00", "\xf9\x7c\x00", "\xf9\x80\x00", "\xf9\x00\x01", "\xfa\x47\xc3\x50\x00",
		"\x18\x18", "\xf4", "\xf6",
		"\xfb\x3f\xb9\x99\x99\x99\x99\x99\x9a", "\xa3\x01\x00\x61b\x00\x62aa\x00", strings.Repeat("\x81", 30) + "\x00",
	} {
		if model, err := parse(withValue(value)); err != nil || len(model.Metadata) != 1 {
			t.Errorf("% x: %v", value, err)
		}
	}
}

func TestV2IgnoresUnknownKeys(t *testing.T) {
	part := map[any]any{"dtype": "f32", "blob": []int{page, 8}, 1: m{"a": 1}, cbor.ByteString("type"): "bool"}
	model := mustParse(t, v2(m{"x": 1, "objects": m{"w": with(denseV2(nil), m{"parts": m{"data": part}, "x": nil})}}))
	checkPart(t, &model.Tensors[0].Parts[0], "", tensor.Float32, tensor.Shape{2}, eight)
}

func TestV2UnknownEncodingCostsOneTensor(t *testing.T) {
	model := mustParse(t,
		v2(m{"objects": m{"a": denseV2(m{"encoding": "lz4", "decoded_length": 8}), "b": denseV2(nil)}}))
	checkError(t, model.Tensors[0].Err(), tensor.ErrUnsupported, `"lz4"`)
	checkPart(t, &model.Tensors[1].Parts[0], "", tensor.Float32, tensor.Shape{2}, eight)
}

func TestV2Shards(t *testing.T) {
	shard := slices.Concat(padded([]byte(magic2)), eight, footer(0, 0, 0))
	if model := mustParse(t, shard); len(model.Tensors) != 0 || model.Version != "2" {
		t.Errorf("a data shard alone gives %+v", model)
	}
	load := func(name string, data []byte, length int) (*tensor.Model, error) {
		root := v2(m{
			"shards": m{"s.1": m{"size": len(shard), "digest": "sha256:ab"}},
			"objects": m{
				"w": with(denseV2(m{"shard": "s.1", "blob": []int{page, length}}), m{"shape": []int{length / 4}}),
			},
		})
		return zt.Parse(fixture.File("sub/m.v1.zt", root), fixture.Folder{fixture.File(name, data)})
	}
	const beside = "sub/m.v1-s.1.zt"
	for _, name := range []string{beside, "sub/blobs/sha256/ab"} {
		model := must(load(name, shard, 8))
		part, guard := &model.Tensors[0].Parts[0], model.Guarded[0]
		checkPart(t, part, "", tensor.Float32, tensor.Shape{2}, eight)
		if part.File != guard.File || guard.File.Name() != name || guard.Length != int64(len(shard)) ||
			guard.Digest.Sum != "ab" {
			t.Errorf("%s: the part is in %q, and the guard is %+v", name, part.File.Name(), guard)
		}
	}
	_, err := load("other.zt", shard, 8)
	checkError(t, err, fs.ErrNotExist, beside)
	_, err = load(beside, shard, 12)
	checkError(t, err, tensor.ErrMalformed, "runs past the footer")
	_, err = load(beside, shard[:page], 8)
	checkError(t, err, tensor.ErrTruncated, beside)
	_, err = load(beside, append(slices.Clone(shard), 0), 8)
	checkError(t, err, tensor.ErrMalformed, "written for a shard of 4144")
	_, err = load(beside, make([]byte, len(shard)), 8)
	checkError(t, err, tensor.ErrMalformed, "not a zTensor 2 file")
	_, err = load(beside, append([]byte(magic2), make([]byte, len(shard)-8)...), 8)
	checkError(t, err, tensor.ErrTruncated, "footer")
}

func TestV2CutAppendSaysTruncated(t *testing.T) {
	data := must(os.ReadFile(fixture.Path("zt2/v2-appended.zt")))
	firstEnd := page + bytes.Index(data[page:], []byte(magic2)) + len(magic2)
	if model := mustParse(t, data[:firstEnd]); len(model.Tensors) != 1 {
		t.Errorf("before the append there are %d tensors", len(model.Tensors))
	}
	for size := range data {
		if _, err := parse(data[:size]); size != firstEnd && !errors.Is(err, tensor.ErrTruncated) {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
}

// FuzzManifestV2 gives each manifest a correct hash, so that the hash check never stops the parser.
func FuzzManifestV2(f *testing.F) {
	var folder fixture.Folder
	for path, data := range fixtures(f, "zt2") {
		end := data[len(data)-40:]
		f.Add(data[binary.LittleEndian.Uint64(end):][:binary.LittleEndian.Uint64(end[8:])])
		folder = append(folder, fixture.File(path[strings.LastIndexByte(path, '/')+1:], data))
	}
	blobs := must(os.ReadFile(fixture.Path("zt2/v2-layouts.zt")))[page:]
	f.Fuzz(func(t *testing.T, manifest []byte) {
		model, err := zt.Parse(fixture.File("v2-sharded.zt", sealV2(manifest, blobs, blobs)), folder)
		if !errors.Is(err, fs.ErrNotExist) {
			checkFuzzed(t, model, err)
		}
	})
}
