// Package stheader encodes the header of a safetensors file.
package stheader

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"math/bits"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/write/jsontext"
)

// MetadataKey is the one name that no tensor may have.
const MetadataKey = "__metadata__"

// The reference reader refuses a longer header.
const maxLength = 100_000_000

// A Record describes a tensor that [Holds] accepts, under a name that is unique and valid UTF-8.
type Record struct {
	Name  string
	DType tensor.DType
	Shape tensor.Shape
}

// Size returns the size of the tensor's data in bytes.
func (r *Record) Size() int64 {
	size, _ := r.DType.Size(r.Shape)
	return size
}

// Alignment returns what the record's offset should be a multiple of.
func (r *Record) Alignment() int64 { return 1 << alignmentBits(r.DType) }

// Compare orders records so that, packed without gaps, each is aligned to its type.
func Compare(a, b *Record) int {
	return cmp.Or(cmp.Compare(alignmentBits(b.DType), alignmentBits(a.DType)), strings.Compare(a.Name, b.Name))
}

func alignmentBits(dtype tensor.DType) int {
	block, _ := dtype.Block()
	return bits.TrailingZeros64(uint64(block.Bytes))
}

// Text converts metadata to the strings that safetensors requires. Any other value becomes its JSON.
func Text(metadata map[string]any) map[string]string {
	texts := make(map[string]string, len(metadata))
	for key, value := range metadata {
		text, isText := value.(string)
		if !isText {
			text = string(jsontext.Append(nil, value))
		}
		texts[key] = text
	}
	return texts
}

// Encode returns the length field and the header for count tensors, whose data must follow in the same order. Spaces
// pad the result to a multiple of alignment plus remainder. alignment must be a power of two.
func Encode(metadata map[string]string, count int, record func(int) *Record, alignment, remainder int) ([]byte, error) {
	const lengthSize = 8
	w := jsontext.Writer{Text: make([]byte, lengthSize)}
	w.Open()
	if len(metadata) > 0 {
		w.Key(MetadataKey).Open()
		for _, key := range slices.Sorted(maps.Keys(metadata)) {
			w.Key(key).String(metadata[key])
		}
		w.Close()
	}
	var end int64
	for i := 0; i < count && len(w.Text) <= maxLength; i++ {
		r := record(i)
		if r.Size() > math.MaxInt64-maxLength-lengthSize-end {
			return nil, fault.Unsupported("with tensor %.100q, the model is too large for one file", r.Name)
		}
		w.Key(r.Name).Open()
		w.Key("dtype").String(dtypeNames[r.DType])
		w.Key("shape").Ints(r.Shape)
		w.Key("data_offsets").Ints([]int64{end, end + r.Size()})
		w.Close()
		end += r.Size()
	}
	w.Close()
	header := w.Text
	header = append(header, strings.Repeat(" ", (remainder-len(header))&(alignment-1))...)
	if len(header)-lengthSize > maxLength {
		return nil, fault.Unsupported("the names and metadata pass the %d bytes that safetensors allows a header",
			maxLength)
	}
	binary.LittleEndian.PutUint64(header, uint64(len(header)-lengthSize))
	return header, nil
}
