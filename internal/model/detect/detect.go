package detect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/archive"
	"tensorfs/internal/parse/pickle"
)

// headSize is how much of a file's start tells what it is.
const headSize = 4096

// ReadHead returns the start of a file.
func ReadHead(file tensor.File) ([]byte, error) {
	head := make([]byte, headSize)
	n, err := file.ReadAt(head, 0)
	if err == io.EOF { //nolint:errorlint // a broken connection wraps it
		err = nil
	}
	return head[:n], err
}

// ByContent returns the format of a file, or an error that says what it is instead.
func ByContent(file tensor.File) (*Format, error) {
	head, err := ReadHead(file)
	if err != nil {
		return nil, err
	}
	found := slices.IndexFunc(table, func(f Format) bool { return f.signed != nil && f.signed(head, file) })
	switch {
	case found >= 0:
	case startsWith("PK\x03\x04", "PK\x05\x06")(head, file):
		members, err := archive.Members(file)
		if err != nil {
			return nil, err
		}
		if found = slices.IndexFunc(table, func(f Format) bool { return f.zipped != nil && f.zipped(members) }); found < 0 {
			return nil, foreignZip(members)
		}
	case !isWrapped(head): // the first member of a tar archive lies where a user block would end
		watched := &fault.WatchedFile{File: file}
		found = slices.IndexFunc(table, func(f Format) bool { return f.resembles != nil && f.resembles(head, watched) })
		if watched.Failure != nil {
			return nil, watched.Failure
		}
	}
	if found < 0 {
		return nil, notAModel(head)
	}
	return &table[found], nil
}

// IsIndex reports whether a file is to be read as a shard index: it looks like JSON, and is no model.
func IsIndex(file tensor.File) (bool, error) {
	head, err := ReadHead(file)
	if err != nil || foreign(head) != nil || !isJSON(head) && !strings.HasSuffix(file.Name(), ".json") {
		return false, err
	}
	_, err = ByContent(file)
	return err != nil, nil
}

func startsWith(magics ...string) func([]byte, tensor.File) bool {
	return func(head []byte, _ tensor.File) bool {
		return slices.ContainsFunc(magics, func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) })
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

// isLegacyTorch looks for the magic number, which a pickle spells in binary
// from protocol 2, behind a frame header from 4, and in digits before that.
func isLegacyTorch(head []byte, file tensor.File) bool {
	const magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
	return startsWith("L119547037146038801333356")(head, file) ||
		startsWith("\x80")(head, file) && bytes.Contains(head[:min(len(head), 32)], []byte(magic))
}

const hdf5Magic = "\x89HDF\r\n\x1a\n"

// hasHDF5UserBlock looks for the magic behind a block whose size is a power of two from 512.
func hasHDF5UserBlock(_ []byte, file tensor.File) bool {
	var found [len(hdf5Magic)]byte
	for offset := int64(512); offset < file.Size() && offset > 0; offset *= 2 {
		if n, _ := file.ReadAt(found[:], offset); string(found[:n]) == hdf5Magic {
			return true
		}
	}
	return false
}

// isPickle knows protocols 2 to 5 by their first opcode. The older ones have
// no mark, so their start must decode, for longer than text would by chance.
func isPickle(head []byte, file tensor.File) bool {
	const enough = 32      // bytes that decode
	const memory = 1 << 20 // far more than a head can fill
	if hasPickleProtocol(head) {
		return true
	} else if !startsWith("(", "}", "]", "c")(head, file) {
		return false
	}
	decoder := pickle.NewDecoder(bytes.NewReader(head), int64(len(head)), pickle.Options{Memory: memory})
	_, err := decoder.Decode()
	return err == nil || errors.Is(err, tensor.ErrTruncated) && decoder.Offset() >= enough ||
		bytes.Contains(head, []byte("joblib.numpy_pickle\n")) // its arrays interrupt the pickle
}

func hasPickleProtocol(head []byte) bool {
	return len(head) > 2 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5
}

func hasMember(names ...string) func([]*archive.Member) bool {
	return func(members []*archive.Member) bool {
		return slices.ContainsFunc(members, func(m *archive.Member) bool { return slices.Contains(names, path.Base(m.Name)) })
	}
}

func isNPZ(members []*archive.Member) bool {
	return len(members) == 0 || slices.ContainsFunc(members, func(m *archive.Member) bool { return strings.HasSuffix(m.Name, ".npy") })
}
