package onnx_test

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/formats/onnx"
	"tensorfs/formats/tensor"
	"tensorfs/internal/test/fixture"
)

func msg(number protowire.Number, fields ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(fields...))
}

func str(number protowire.Number, text string) []byte { return msg(number, []byte(text)) }

// opening is the key and length of a field whose bytes are left out.
func opening(number protowire.Number, length uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.BytesType), length)
}

func ints(number protowire.Number, values ...int64) (data []byte) {
	for _, value := range values {
		data = protowire.AppendVarint(protowire.AppendTag(data, number, protowire.VarintType), uint64(value))
	}
	return data
}

func packed(number protowire.Number, values ...int64) []byte {
	var data []byte
	for _, value := range values {
		data = protowire.AppendVarint(data, uint64(value))
	}
	return msg(number, data)
}

func float(number protowire.Number, bits uint32) []byte {
	return protowire.AppendFixed32(protowire.AppendTag(nil, number, protowire.Fixed32Type), bits)
}

func model(graph ...[]byte) []byte { return append(ints(1, 10), msg(7, graph...)...) }

// vector is the inside of a TensorProto of rank 1.
func vector(name string, dtype, length int64, data ...[]byte) []byte {
	return slices.Concat(ints(1, length), ints(2, dtype), slices.Concat(data...), str(8, name))
}

func initializer(dtype, length int64, data ...[]byte) []byte {
	return msg(5, vector("t", dtype, length, data...))
}

func weight(name string) []byte { return msg(5, vector(name, 2, 1, str(9, "x"))) }

func constant(form string, value ...[]byte) []byte {
	return msg(1, str(2, "t"), str(4, "Constant"), msg(5, str(1, form), slices.Concat(value...)))
}

func external(pairs ...string) []byte {
	data := ints(14, 1)
	for pair := range slices.Chunk(pairs, 2) {
		data = append(data, msg(13, str(1, pair[0]), str(2, pair[1]))...)
	}
	return data
}

var siblings = fixture.Folder{fixture.File("data", []byte("0123456789"))}

func parse(t *testing.T, data []byte) *tensor.Model {
	t.Helper()
	parsed, err := onnx.Parse(fixture.File("model.onnx", data), siblings)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}
