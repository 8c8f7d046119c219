package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// decode hands the next value to encoding/json.
func (h *header) decode(into any) error {
	decoder := json.NewDecoder(bytes.NewReader(h.text[h.pos:]))
	decoder.UseNumber()
	err := decoder.Decode(into)
	var syntax *json.SyntaxError
	switch {
	case err == nil:
		h.pos += int(decoder.InputOffset())
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errShort
	case errors.As(err, &syntax):
		return fault.Malformed("the header is not valid JSON at byte %d: %w", h.offset()+syntax.Offset-1, err)
	default:
		return h.expected("an object")
	}
}

func (h *header) decodeName() error {
	start := h.pos
	var name string
	if err := h.decode(&name); err != nil {
		return err
	}
	// encoding/json replaces invalid Unicode with U+FFFD, which could make two different names equal.
	if replaced := strings.Count(name, "\ufffd"); replaced > 0 {
		quoted := string(h.text[start:h.pos])
		if replaced > strings.Count(quoted, "\ufffd")+strings.Count(strings.ToLower(quoted), `\ufffd`) {
			return fault.Malformed("the name %.200q is not valid Unicode", name)
		}
	}
	h.record.name = []byte(name)
	return nil
}

// decodeFields reads a tensor's fields with encoding/json, when the scanner could not. It uses a map, because a struct
// would also match keys in another case.
func (h *header) decodeFields() error {
	var fields map[string]json.RawMessage
	if err := h.decode(&fields); err != nil {
		return err
	}
	e := &h.record
	var dtype *string
	if json.Unmarshal(fields[dtypeKey], &dtype) != nil || dtype == nil {
		return e.lacks(dtypeKey, "a string")
	}
	e.dtype = []byte(*dtype)

	var ok bool
	shape, offsets := scanner{text: fields[shapeKey]}, scanner{text: fields[offsetsKey]}
	e.shape, ok = shape.naturals(e.shape)
	if !ok {
		if int64(len(e.shape)) == limit.Rank.Max {
			if err := limit.Rank.Check(uint64(bytes.Count(shape.text, []byte{','})) + 1); err != nil {
				return fmt.Errorf("tensor %.200q: %w", e.name, err)
			}
		}
		return e.lacks(shapeKey, "a list of integers from 0 to 2^63-1")
	}
	e.offsets, ok = offsets.naturals(e.offsets)
	if !ok || len(e.offsets) != 2 {
		return e.lacks(offsetsKey, "two integers from 0 to 2^63-1")
	}
	return nil
}

func (e *tensorRecord) lacks(key, form string) error {
	return fault.Malformed("tensor %.200q: %q is missing or is not %s", e.name, key, form)
}

// decodeMetadata reads the value of __metadata__. If that is not an object, it is kept under the key __metadata__.
func (h *header) decodeMetadata() error {
	var value any
	if err := h.decode(&value); err != nil {
		return err
	}
	if err := limit.Nesting.Check(depth(value)); err != nil {
		return fmt.Errorf("%s: %w", metadataKey, err)
	}
	object, isObject := value.(map[string]any)
	if !isObject && value != nil {
		object = map[string]any{metadataKey: value}
	}
	h.metadata = object
	return nil
}

func depth(value any) uint64 {
	var deepest uint64
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			deepest = max(deepest, depth(child))
		}
	case []any:
		for _, child := range value {
			deepest = max(deepest, depth(child))
		}
	default:
		return 0
	}
	return deepest + 1
}
