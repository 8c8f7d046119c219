package diff

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"unicode/utf8"

	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
	"tensorfs/internal/write/jsontext"
)

const (
	longestValue   = 100 // in bytes of JSON; a longer one is summarised
	excerptLetters = 30
)

// Metadata lists the keys whose values differ.
type Metadata struct {
	Added   []KeyChange `json:"added"`
	Removed []KeyChange `json:"removed"`
	Changed []KeyChange `json:"changed"`
}

// A KeyChange has a key's value on each side that has the key.
type KeyChange struct {
	Key string          `json:"key"`
	A   json.RawMessage `json:"a,omitempty"`
	B   json.RawMessage `json:"b,omitempty"`
	// Where says how two values differ if one of them is summarised.
	Where string `json:"where,omitempty"`
}

// Count returns how many keys differ. It is 0 also if metadata was not compared.
func (m *Metadata) Count() int {
	if m == nil {
		return 0
	}
	return len(m.Added) + len(m.Removed) + len(m.Changed)
}

func compareMetadata(a, b map[string]any) *Metadata {
	m := &Metadata{Added: []KeyChange{}, Removed: []KeyChange{}, Changed: []KeyChange{}}
	for _, key := range keysOf(a, b) {
		x, inA := a[key]
		y, inB := b[key]
		if inA && inB && equal(x, y) {
			continue
		}
		briefA, wholeA := brief(x)
		briefB, wholeB := brief(y)
		switch {
		case !inA:
			m.Added = append(m.Added, KeyChange{Key: key, B: briefB})
		case !inB:
			m.Removed = append(m.Removed, KeyChange{Key: key, A: briefA})
		case wholeA && wholeB:
			m.Changed = append(m.Changed, KeyChange{Key: key, A: briefA, B: briefB})
		default:
			m.Changed = append(m.Changed, KeyChange{Key: key, A: briefA, B: briefB, Where: locate(x, y)})
		}
	}
	return m
}

func keysOf(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.SortFunc(keys, names.Compare)
	return slices.Compact(keys)
}

// asList reports false for bytes, which JSON gives as text.
func asList(value any) (list reflect.Value, ok bool) {
	_, isBytes := value.([]byte)
	list = reflect.ValueOf(value)
	return list, list.Kind() == reflect.Slice && !isBytes
}

// equal goes by JSON, so that the width of a number does not count. Text is compared
// as it is, since JSON has one character for all bytes that are not UTF-8.
func equal(a, b any) bool {
	if x, y, ok := both[string](a, b); ok {
		return x == y
	}
	if x, y, ok := both[map[string]any](a, b); ok {
		return maps.EqualFunc(x, y, equal)
	}
	if x, y, ok := bothLists(a, b); ok {
		return x.Len() == y.Len() && len(unequalItems(x, y)) == 0
	}
	return bytes.Equal(jsontext.Append(nil, a), jsontext.Append(nil, b))
}

func both[T any](a, b any) (x, y T, ok bool) {
	x, isA := a.(T)
	y, isB := b.(T)
	return x, y, isA && isB
}

func bothLists(a, b any) (x, y reflect.Value, ok bool) {
	x, isA := asList(a)
	y, isB := asList(b)
	return x, y, isA && isB
}

// unequalItems returns the positions, among those that both lists have, at which they differ.
func unequalItems(x, y reflect.Value) (positions []int) {
	for i := range min(x.Len(), y.Len()) {
		if !equal(x.Index(i).Interface(), y.Index(i).Interface()) {
			positions = append(positions, i)
		}
	}
	return positions
}

// brief returns a value as JSON, or a string with its size if it is long.
func brief(value any) (text json.RawMessage, whole bool) {
	text = jsontext.Append(nil, value)
	if len(text) <= longestValue {
		return text, true
	}
	size := phrase.Count(len(text), "byte", "bytes")
	if list, isList := asList(value); isList {
		size = phrase.Count(list.Len(), "item", "items")
	} else if object, isObject := value.(map[string]any); isObject {
		size = phrase.Count(len(object), "key", "keys")
	} else if s, isText := value.(string); isText {
		size = phrase.Count(len(s), "byte", "bytes") + " of text"
	}
	return jsontext.Append(nil, "<"+size+">"), false
}

// locate says where two unequal values first differ, or returns "" if they are of different kinds.
func locate(a, b any) string {
	fromTo := func(x, y any) string {
		briefA, _ := brief(x)
		briefB, _ := brief(y)
		return fmt.Sprintf("%s -> %s", briefA, briefB)
	}
	if x, y, ok := bothLists(a, b); ok {
		unequal := unequalItems(x, y)
		if len(unequal) == 0 {
			return "the longer starts with the shorter"
		}
		i := unequal[0]
		count := phrase.Count(len(unequal), "item differs", "items differ")
		return fmt.Sprintf("%s, first at %d: %s", count, i, fromTo(x.Index(i).Interface(), y.Index(i).Interface()))
	}
	if x, y, ok := both[map[string]any](a, b); ok {
		inner := compareMetadata(x, y)
		first := slices.Concat(inner.Changed, inner.Added, inner.Removed)[0]
		return fmt.Sprintf("%s, such as %.80q", phrase.Count(inner.Count(), "key differs", "keys differ"), first.Key)
	}
	x, y, ok := both[string](a, b)
	if !ok {
		return ""
	}
	i := 0
	for i < min(len(x), len(y)) && x[i] == y[i] {
		i++
	}
	for i > 0 && i < len(x) && !utf8.RuneStart(x[i]) {
		i--
	}
	return fmt.Sprintf("from byte %d: %.*q -> %.*q", i, excerptLetters, x[i:], excerptLetters, y[i:])
}
