package zt

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"

	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

func checkText(text string) error {
	if !utf8.ValidString(text) {
		return fault.Unsupported(".zt cannot hold %.40q, which is not UTF-8", text)
	}
	return nil
}

// encodeAttributes returns an object's attributes, or nil if it has none.
func (w *Writer) encodeAttributes(attributes map[string]any) (_ cbor.RawMessage, err error) {
	const depth = 4 // root, objects, object, attributes
	if len(attributes) == 0 {
		return nil, nil
	}
	encoded := map[string]cbor.RawMessage{}
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		if encoded[key], err = w.encodeAttribute(key, attributes[key], depth); err != nil {
			return nil, fmt.Errorf("attribute %.100q: %w", key, err)
		}
	}
	return shortestFloats.Marshal(encoded)
}

// encodeAttribute encodes a value that stands at the given depth of the manifest.
func (w *Writer) encodeAttribute(key string, value any, depth int) (cbor.RawMessage, error) {
	if err := w.checkName(key); err != nil {
		return nil, err
	}
	value, err := w.plainValue(value, depth)
	if err != nil {
		return nil, err
	}
	return shortestFloats.Marshal(value)
}

// plainValue converts value to types whose CBOR encoding the version allows.
func (w *Writer) plainValue(value any, depth int) (any, error) {
	if w.v2 && depth > maxDepthV2 || depth >= int(limit.Nesting.Max)-1 {
		return nil, fault.Unsupported("its value is nested too deeply")
	}
	switch v := value.(type) {
	case nil:
		return value, nil
	case json.Number:
		if integer, ok := new(big.Int).SetString(string(v), 10); ok {
			return w.plainValue(integer, depth)
		}
		number, err := v.Float64()
		if err != nil {
			return nil, fault.Unsupported(".zt cannot hold the number %.40q", string(v))
		}
		return number, nil
	case *big.Int:
		if w.v2 && v != nil && !v.IsUint64() && !new(big.Int).Not(v).IsUint64() {
			return nil, fault.Unsupported(".zt 2 cannot hold an integer of more than 64 bits")
		}
		return v, nil
	case []byte:
		return append([]byte{}, v...), nil // nil would be null
	}
	return w.plainKind(reflect.ValueOf(value), depth)
}

func (w *Writer) plainKind(v reflect.Value, depth int) (_ any, err error) {
	switch {
	case v.Kind() == reflect.Bool:
		return v.Bool(), nil
	case v.CanInt():
		return v.Int(), nil
	case v.CanUint():
		return v.Uint(), nil
	case v.CanFloat():
		return v.Float(), nil
	case v.Kind() == reflect.String:
		return v.String(), checkText(v.String())
	case v.Kind() == reflect.Slice:
		list := make([]any, v.Len())
		for i := 0; i < len(list) && err == nil; i++ {
			list[i], err = w.plainValue(v.Index(i).Interface(), depth+1)
		}
		return list, err
	case v.Kind() == reflect.Map && v.Type().Key().Kind() == reflect.String:
		members := make(map[string]any, v.Len())
		for at := v.MapRange(); err == nil && at.Next(); {
			key := at.Key().String()
			if err = checkText(key); err == nil {
				members[key], err = w.plainValue(at.Value().Interface(), depth+1)
			}
		}
		return members, err
	}
	return nil, fault.Unsupported(".zt cannot hold a value of type %s", v.Type())
}
