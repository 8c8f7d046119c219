package zt

import (
	"github.com/fxamacker/cbor/v2"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/names"
)

// One byte of CBOR can be a value that takes dozens in memory.
var attributeValues = limit.Limit{Max: 1 << 24, Unit: "attribute values"}

var keyNotation = must(cbor.DiagOptions{
	MaxNestedLevels:  int(limit.Nesting.Max),
	MaxArrayElements: int(attributeValues.Max),
	MaxMapPairs:      int(attributeValues.Max),
}.DiagMode())

// An attributeReader turns CBOR into the values of [tensor.Model.Metadata].
// Values that JSON cannot express are converted like this:
//
//   - a tag, other than a big integer, is {"tag": number, "value": content};
//   - an unassigned simple value is {"simple": number};
//   - a key that is not text is in CBOR's diagnostic notation: 7, h'00ff', [1, 2];
//   - a repeated key gets the suffix ~2, ~3 and so on; text keys get their names first.
type attributeReader struct{ values uint64 }

// read returns a map of attributes, or nil if there are none.
func (r *attributeReader) read(it item) (map[string]any, error) {
	if it.absent() {
		return nil, nil
	}
	if it.major() != majorMap {
		return nil, fault.Malformed("the attributes are not a CBOR map")
	}
	attributes, _, err := r.object(it)
	if len(attributes) == 0 {
		return nil, err
	}
	return attributes, nil
}

func (r *attributeReader) value(it item) (any, item, error) {
	r.values++
	if err := attributeValues.Check(r.values); err != nil {
		return nil, nil, err
	}
	switch it.major() {
	case majorArray:
		return r.list(it)
	case majorMap:
		return r.object(it)
	case majorTag:
		number, _, content := it.head()
		if bigInteger := (number == 2 || number == 3) && content.major() == majorBytes; !bigInteger {
			value, rest, err := r.value(content)
			return map[string]any{"tag": number, "value": value}, rest, err
		}
	}
	var value any
	rest, err := it.decode(&value)
	if simple, ok := value.(cbor.SimpleValue); ok {
		value = map[string]any{"simple": uint64(simple)}
	}
	return value, rest, err
}

func (r *attributeReader) list(it item) ([]any, item, error) {
	list := []any{}
	rest, err := it.each(majorArray, func(at item) (item, error) {
		value, rest, err := r.value(at)
		list = append(list, value)
		return rest, err
	})
	return list, rest, err
}

func (r *attributeReader) object(it item) (map[string]any, item, error) {
	object := map[string]any{}
	var displaced []member
	rest, err := it.each(majorMap, func(at item) (item, error) {
		key, content, err := r.key(at)
		if err != nil {
			return nil, err
		}
		value, rest, err := r.value(content)
		if _, taken := object[key]; taken || at.major() != majorText {
			displaced = append(displaced, member{key, value})
		} else {
			object[key] = value
		}
		return rest, err
	})
	if err != nil {
		return nil, nil, err
	}
	addWithFreeKeys(object, displaced)
	return object, rest, nil
}

func (r *attributeReader) key(it item) (string, item, error) {
	key, rest, err := r.value(it)
	if err != nil {
		return "", nil, err
	}
	if text, ok := key.(string); ok {
		return text, rest, nil
	}
	text, err := keyNotation.Diagnose(it[:len(it)-len(rest)])
	if err != nil {
		return "", nil, fault.Malformed("an attribute's key: %w", err)
	}
	return text, rest, nil
}

type member struct {
	key   string
	value any
}

// addWithFreeKeys adds each member to object, with a suffix on its key if that is taken.
func addWithFreeKeys(object map[string]any, members []member) {
	tried := map[string]int{}
	taken := func(key string) bool {
		_, present := object[key]
		return present
	}
	for _, m := range members {
		key := m.key
		if taken(key) {
			key, tried[m.key] = names.Free(m.key, tried[m.key], taken)
		}
		object[key] = m.value
	}
}
