package gguf_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

const (
	kindU32, kindString, kindArray = uint32(4), uint32(8), uint32(9)
	f32, q40, q81                  = uint32(0), uint32(2), uint32(9)
)

// pack encodes fields as a little-endian file holds them. An int takes 8 bytes.
func pack(fields ...any) (data []byte) {
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			data = append(data, pack(len(field), []byte(field))...)
		case int:
			data = binary.LittleEndian.AppendUint64(data, uint64(field))
		case uint32:
			data = binary.LittleEndian.AppendUint32(data, field)
		default:
			data = append(data, field.([]byte)...)
		}
	}
	return data
}

// build returns a header of version 3 with the default padding, and size bytes of data.
func build(tensors, pairs, size int, fields ...any) []byte {
	header := pack([]byte("GGUF"), uint32(3), tensors, pairs, pack(fields...))
	return slices.Concat(header, make([]byte, -len(header)&31), fixture.Random(0, size))
}

func vector(name string, length int, dtype uint32, offset int) []byte {
	return pack(name, uint32(1), length, dtype, offset)
}

func splitKeys(index, count, tensors uint32) []byte {
	return pack("split.no", kindU32, index, "split.count", kindU32, count, "split.tensors.count", kindU32, tensors)
}

func part(number int, data []byte) tensor.File {
	return fixture.File(fmt.Sprintf("m-%05d-of-00002.gguf", number), data)
}

func load(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(fixture.Path("gguf/" + name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func parse(data []byte) (*tensor.Model, error) {
	return gguf.Parse(fixture.File("m.gguf", data), fixture.Folder{})
}

func mustParse(t testing.TB, data []byte) *tensor.Model {
	t.Helper()
	model, err := parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return model
}

func vocabulary(size int) []byte {
	fields := []any{"tokens", kindArray, kindString, size}
	for i := range size {
		fields = append(fields, fmt.Sprint("token", i))
	}
	return build(0, 1, 0, fields...)
}
