package e2e

import (
	"archive/zip"
	"bytes"
	bin "encoding/binary"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/internal/test/fixture"
)

// These helpers build the files for limits_test.go, most of which no library would write.

func le32(n int) string   { return string(bin.LittleEndian.AppendUint32(nil, uint32(n))) }
func le64(n int64) string { return string(bin.LittleEndian.AppendUint64(nil, uint64(n))) }

// holed writes a sparse file: head, then a hole that takes no disk space, then tail.
func holed(t *testing.T, head string, hole int64, tail string) string {
	path := writeModel(t, []byte(head))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	check(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte(tail), int64(len(head))+hole)
	check(t, err)
	return path
}

func protoField(number protowire.Number, body string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), body))
}

func npyHeader(shape string) string {
	text := "{'descr': '|u1', 'fortran_order': False, 'shape': " + shape + "}\n"
	return "\x93NUMPY\x02\x00" + le32(len(text)) + text
}

// torchOf writes a checkpoint whose storage "0" is the one byte 7.
func torchOf(t *testing.T, pickle string) string {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	check(t, archive.AddFS(fstest.MapFS{
		"top/data.pkl": {Data: []byte("\x80\x02" + pickle + ".")},
		"top/data/0":   {Data: []byte{7}},
	}))
	check(t, archive.Close())
	return writeModel(t, file.Bytes())
}

// expandedTorch writes a view whose strides are all 0.
func expandedTorch(t *testing.T, name string, shape ...int64) string {
	text := func(s string) string { return "X" + le32(len(s)) + s }
	sizes := ""
	for _, size := range shape {
		sizes += "\x8a\x08" + le64(size)
	}
	storage := "(" + text("storage") + "ctorch\nByteStorage\n" + text("0") + text("cpu") + "K\x01tQ"
	strides := strings.Repeat("K\x00", len(shape))
	view := "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\x00(" + sizes + "t(" + strides + "t\x89}tR"
	return torchOf(t, "}"+text(name)+view+"s")
}

// zstdZeros returns a frame of that many blocks, each 4 bytes that stand for 128 KiB.
func zstdZeros(blocks int) []byte {
	return []byte("\x28\xb5\x2f\xfd\x00\x38" + strings.Repeat("\x02\x00\x10\x00", blocks-1) + "\x03\x00\x10\x00")
}

func claimedZstd(stream []byte, size int64) fixture.Blob {
	return fixture.Blob{Data: stream, Edit: func(_ []byte, object, component map[string]any) {
		object["shape"] = []int64{size}
		component["encoding"] = "zstd"
		component["uncompressed_length"] = size
	}}
}
