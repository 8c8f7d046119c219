package gguf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/write/jsontext"
)

var splitKeys = []string{"split.no", "split.count", "split.tensors.count"}

// A Header holds the encoded keys of a file that is to be written.
type Header struct {
	// IsAsStored says that the source is one file, and has exactly these keys and values.
	IsAsStored bool

	version   uint32
	alignment int64
	count     int
	pairs     encoder
}

// A Record is a row of the table of tensors.
type Record struct {
	Name  string
	Shape tensor.Shape // outermost axis first
	Type  uint32       // see [TypeNumber]
	Size  int64        // in bytes, without padding
}

// NewHeader returns the header that has this metadata. The source's keys keep their order, and new ones come last.
// A value may have any Go type that fits its key, such as those that decoding JSON gives.
func NewHeader(source *Source, metadata map[string]any) (*Header, error) {
	h := &Header{IsAsStored: !source.IsSplit && len(metadata) == len(source.Metadata), version: source.Version}
	h.pairs.order = binary.LittleEndian
	if source.BigEndian {
		h.pairs.order = binary.BigEndian
	}
	keys := slices.Clone(source.Keys)
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		if _, isStored := source.Metadata[name]; !isStored {
			keys = append(keys, Key{Name: name})
		}
	}
	for _, key := range keys {
		_, isKept := metadata[key.Name]
		if !isKept || source.IsSplit && slices.Contains(splitKeys, key.Name) {
			continue
		}
		if err := h.addKey(source, metadata, key); err != nil {
			return nil, err
		}
	}
	err := limit.HeaderBytes.Check(uint64(len(h.pairs.data)))
	if err == nil {
		h.alignment, err = Alignment(metadata)
	}
	return h, err
}

// addKey copies a key's stored bytes if its value is unchanged, and otherwise encodes it.
func (h *Header) addKey(source *Source, metadata map[string]any, key Key) error {
	h.count++
	value := metadata[key.Name]
	if isStored := key.End > 0; isStored && isSame(value, source.Metadata[key.Name]) {
		stored := make([]byte, key.End-key.Start)
		n, err := source.First.ReadAt(stored, key.Start)
		if n < len(stored) {
			return err
		}
		h.pairs.put(stored)
		return nil
	}
	typed, err := typeOf(source, metadata, key.Name, value)
	if err == nil {
		value, err = fit(key.Name, typed, value, source.Metadata[key.Name])
	}
	if err != nil {
		return fault.Malformed("metadata %.100q: %w", key.Name, err)
	}
	h.pairs.pair(key.Name, typed, value)
	h.IsAsStored = false
	return nil
}

// isSame reports whether a value is the stored one. NaN equals itself here.
func isSame(value, stored any) bool {
	if reflect.DeepEqual(value, stored) {
		return true
	}
	_, isText := value.(string)
	if isText || reflect.TypeOf(value) != reflect.TypeOf(stored) {
		return false
	}
	return bytes.Equal(jsontext.Append(nil, value), jsontext.Append(nil, stored))
}

// ParseValue returns what text means as the value of key: itself for a string, else a number, a bool or a JSON array.
func ParseValue(source *Source, metadata map[string]any, key, text string) (any, error) {
	typed, err := typeOf(source, metadata, key, text)
	if err != nil {
		return nil, err
	}
	var value any = text
	if typed != (Type{Kind: String}) {
		value, err = decode(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), typed)
		if err != nil {
			return nil, fmt.Errorf("its type is %s, to be given as JSON: %w", typed, err)
		}
	}
	return fit(key, typed, value, source.Metadata[key])
}

// Padding returns how many zeros follow a header or a tensor of that size.
func (h *Header) Padding(size int64) int64 { return (h.alignment - size%h.alignment) % h.alignment }

// Encode returns the header, without its padding, for count tensors whose data follows in their order.
func (h *Header) Encode(count int, record func(int) *Record) []byte {
	w := encoder{order: h.pairs.order}
	w.put([]byte(Magic), h.version, uint64(count), uint64(h.count), h.pairs.data)
	var offset int64
	for i := range count {
		r := record(i)
		dimensions := slices.Clone([]int64(r.Shape))
		slices.Reverse(dimensions)
		w.put(r.Name, uint32(len(dimensions)), dimensions, r.Type, offset)
		offset += r.Size + h.Padding(r.Size)
	}
	return w.data
}

type encoder struct {
	order binary.ByteOrder
	data  []byte
}

// put appends strings, numbers and slices of them.
func (w *encoder) put(fields ...any) {
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			w.put(uint64(len(field)))
			w.data = append(w.data, field...)
		case []string:
			for _, text := range field {
				w.put(text)
			}
		default:
			w.data, _ = binary.Append(w.data, w.order, field) // all else has a fixed size
		}
	}
}

// pair appends a key and the value that [fit] gave it.
func (w *encoder) pair(key string, typed Type, value any) {
	if typed.IsArray {
		w.put(key, Array, typed.Kind, uint64(reflect.ValueOf(value).Len()))
	} else {
		w.put(key, typed.Kind)
	}
	if wide, isWide := value.([]uint16); isWide && typed.Kind == Uint8 {
		for _, number := range wide {
			w.data = append(w.data, uint8(number))
		}
		return
	}
	w.put(value)
}
