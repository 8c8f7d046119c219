package safetensors

import (
	"encoding/binary"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/sniff"
)

// HasSignature reports whether a file that starts with head is in this format.
// There is no magic, so it looks for a likely length and then a JSON object.
// The length may pass the file's end, so that a file that was cut is reported as such.
func HasSignature(head []byte, file tensor.File) bool {
	const lengthBytes = 8
	if len(head) <= lengthBytes {
		return false
	}
	length := binary.LittleEndian.Uint64(head)
	maxLength := max(limit.HeaderBytes.Max, file.Size())
	return length >= 2 && length <= uint64(maxLength) && sniff.IsJSONObject(head[lengthBytes:])
}
