package zt_test

import (
	"maps"
	"slices"

	"github.com/fxamacker/cbor/v2"
	"github.com/zeebo/xxh3"
)

const (
	magic2 = "\x89ZT2\r\n\x1a\n"
	page   = 4096
)

var deterministic = must(cbor.CoreDetEncOptions().EncMode())

func footer(offset, length, hash uint64) []byte {
	return append(littleEndian(offset, length, hash, uint64(2)), magic2...)
}

func padded(data []byte) []byte { return append(data, make([]byte, -len(data)&(page-1))...) }

// sealV2 puts each blob, and then the manifest, at the next multiple of 4096.
func sealV2(manifest []byte, blobs ...[]byte) []byte {
	file := padded([]byte(magic2))
	for _, data := range blobs {
		file = padded(append(file, data...))
	}
	return slices.Concat(file, manifest, footer(uint64(len(file)), uint64(len(manifest)), xxh3.Hash(manifest)))
}

// v2 has 8192 bytes for blobs, which start with eight.
func v2(manifest m) []byte { return sealV2(must(deterministic.Marshal(manifest)), eight, eight) }

// partV2 is a float32 [2] at offset 4096, with changes.
func partV2(changes m) m { return with(m{"dtype": "f32", "blob": []int{page, 8}}, changes) }

func denseV2(changes m) m {
	return m{"shape": []int{2}, "layout": "dense", "parts": m{"data": partV2(changes)}}
}

// array is the content of a part.
type array struct {
	dtype, logical string
	data           []byte
}

func zeros(dtype, logical string, size int) array { return array{dtype, logical, make([]byte, size)} }

func u32(values ...uint32) array { return array{"u32", "", littleEndian(values)} }

type arrays = map[string]array

// withLayout returns a file of the one tensor "w".
func withLayout(layout string, shape []int, attributes m, contents arrays) []byte {
	parts, offset := m{}, page
	var blobs [][]byte
	for _, name := range slices.Sorted(maps.Keys(contents)) {
		a := contents[name]
		part := m{"dtype": a.dtype, "blob": []int{offset, len(a.data)}}
		if a.logical != "" {
			part["type"] = a.logical
		}
		parts[name] = part
		blobs = append(blobs, a.data)
		offset += (len(a.data) + page - 1) / page * page
	}
	object := m{"shape": shape, "layout": layout, "parts": parts, "attributes": with(m{}, attributes)}
	return sealV2(must(deterministic.Marshal(m{"objects": m{"w": object}})), blobs...)
}
