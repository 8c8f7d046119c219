package model

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"strings"

	"tensorfs/formats/onnx"
	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/formats/zt"
	"tensorfs/internal/limit"
)

// format is one row of the table of formats.
type format struct {
	name string
	// suffixes pick files from a folder. What a file is, its content decides.
	suffixes []string
	matches  func(head []byte, file tensor.File) bool
	parse    func(tensor.File, tensor.Folder) (*tensor.Model, error)
}

// table lists the formats in the order in which a folder's files are preferred.
// The first row that matches a file wins, so ONNX, which is told by guesswork, is tried last.
var table = []format{
	{"safetensors", []string{".safetensors"}, isSafetensors, alone(safetensors.Parse)},
	{"zt", []string{".zt"}, startsWith("ZTEN0001", "ZTEN1000", "\x89ZT2\r\n\x1a\n"), zt.Parse},
	{"onnx", []string{".onnx"}, isONNX, onnx.Parse},
}

// headSize is how much of a file's start tells what it is.
const headSize = 4096

func readHead(file tensor.File) ([]byte, error) {
	head := make([]byte, headSize)
	n, err := file.ReadAt(head, 0)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return head[:n], err
}

// parse reads a model file or a shard index, which the user or choose picked.
func (m *Model) parse(file tensor.File, chosen bool) (*tensor.Model, error) {
	if set, numbered := parseShardName(file.Name()); numbered {
		return m.parseNumbered(file, set, chosen)
	}
	head, err := readHead(file)
	if err != nil {
		return nil, err
	}
	if detect(head, file) == nil && foreign(head) == nil && (isJSON(head) || strings.HasSuffix(file.Name(), ".json")) {
		return m.joinShards(file)
	}
	return parseFile(file, m.folder)
}

func parseFile(file tensor.File, folder tensor.Folder) (*tensor.Model, error) {
	head, err := readHead(file)
	if err != nil {
		return nil, err
	}
	format := detect(head, file)
	if format == nil {
		return nil, notAModel(head)
	}
	header, err := format.parse(file, waryFolder{folder, map[tensor.File]bool{}})
	if err != nil {
		return nil, err
	}
	return header, validate(header, file)
}

func detect(head []byte, file tensor.File) *format {
	for i := range table {
		if table[i].matches(head, file) {
			return &table[i]
		}
	}
	return nil
}

// alone adapts the parser of a format whose files name no others.
func alone(parse func(tensor.File) (*tensor.Model, error)) func(tensor.File, tensor.Folder) (*tensor.Model, error) {
	return func(file tensor.File, _ tensor.Folder) (*tensor.Model, error) { return parse(file) }
}

func startsWith(magics ...string) func([]byte, tensor.File) bool {
	return func(head []byte, _ tensor.File) bool {
		for _, magic := range magics {
			if bytes.HasPrefix(head, []byte(magic)) {
				return true
			}
		}
		return false
	}
}

// isSafetensors has no magic to go by: it looks for a likely length, then a JSON object.
// The length may pass the file's end, so that a cut file is reported as one.
func isSafetensors(head []byte, file tensor.File) bool {
	if len(head) <= 8 {
		return false
	}
	length := binary.LittleEndian.Uint64(head)
	return length >= 2 && length <= uint64(max(limit.HeaderBytes.Max, file.Size())) && isJSON(head[8:])
}

// isJSON reports whether text starts as a JSON object does.
func isJSON(text []byte) bool {
	const space = " \t\r\n"
	text = bytes.TrimLeft(bytes.TrimPrefix(text, []byte("\ufeff")), space)
	rest, isObject := bytes.CutPrefix(text, []byte("{"))
	rest = bytes.TrimLeft(rest, space)
	return isObject && (len(rest) == 0 || rest[0] == '"' || rest[0] == '}')
}
