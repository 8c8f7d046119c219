// Package config reads and edits the JSON files beside a model, such as config.json, as Python writes them:
// keys keep their order, and Infinity and NaN pass through.
package config

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/write/jsontext"
)

// Name is that of the file which describes a model to its loader.
const Name = "config.json"

// maxBytes is far more than any config needs. Some list tens of thousands of modules or labels.
const maxBytes = 64 << 20

// An Object is a JSON object whose keys have an order. Reading from a nil one finds nothing.
// It can be a field of a struct that encoding/json reads or writes.
type Object struct {
	keys   []string
	values map[string]json.RawMessage
}

// Read returns the side file of that name, or nil if m has none. Its errors name the file.
func Read(ctx context.Context, m *model.Model, name string) (*Object, error) {
	file, found := m.SideFile(name)
	if !found {
		return nil, nil
	}
	if file.Err != nil {
		return nil, file.Err
	}
	text, err := m.Store().ReadAll(ctx, array.Of(file.Part()), maxBytes)
	var o *Object
	if err == nil {
		o, err = Parse(text)
	}
	return o, array.NameFile(file.Part(), err)
}

// ReadFile parses a file. Its errors leave the naming of the file to the caller.
func ReadFile(file tensor.File) (*Object, error) {
	text, err := ReadText(file)
	if err != nil {
		return nil, err
	}
	return Parse(text)
}

// ReadText returns a whole file, and refuses one that is too large to be a config.
func ReadText(file tensor.File) ([]byte, error) {
	if file.Size() > maxBytes {
		return nil, fault.Unsupported("it has %d bytes, and the limit is %d", file.Size(), maxBytes)
	}
	return io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
}

// encoding/json refuses Python's Infinity and NaN. While it has the text, they are replaced by numbers that
// no float holds. The pattern also matches strings, so that words inside them stay as they are.
var (
	pythonWords = lazy.Regexp(`"(?:[^"\\]|\\.)*"|\b(?:Infinity|NaN|[89]e9999)\b`)
	standIns    = map[string]string{"Infinity": "9e9999", "NaN": "8e9999"}
	words       = map[string]string{"9e9999": "Infinity", "8e9999": "NaN"}
)

func replace(text []byte, table map[string]string) []byte {
	return []byte(pythonWords().ReplaceAllStringFunc(string(text),
		func(found string) string { return cmp.Or(table[found], found) }))
}

// Parse reads an object. Of keys that repeat, the last counts.
func Parse(text []byte) (*Object, error) {
	o := new(Object)
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err == nil {
		err = json.Unmarshal(replace(text, standIns), o)
	}
	if err != nil {
		return nil, fault.Malformed("its JSON is not valid: %w", err)
	}
	return o, nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (o *Object) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return fmt.Errorf("%.20q is no object", text)
	}
	for decoder.More() {
		var value json.RawMessage
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		o.put(key.(string), value)
	}
	return nil
}

// MarshalJSON implements [json.Marshaler].
func (o *Object) MarshalJSON() ([]byte, error) {
	var w jsontext.Writer
	w.Open()
	for _, key := range o.Keys() {
		w.Key(key)
		w.Text = append(w.Text, o.values[key]...)
	}
	w.Close()
	return w.Text, nil
}

// File returns the object as a side file of that name.
func (o *Object) File(name string) model.SideFile {
	var text bytes.Buffer
	flat, _ := o.MarshalJSON()
	_ = json.Indent(&text, flat, "", "  ") // every value is valid
	return model.SideFile{Path: name, File: source.Made(name, append(replace(text.Bytes(), words), '\n'))}
}

// Keys returns the keys in their order.
func (o *Object) Keys() []string {
	if o == nil {
		return nil
	}
	return slices.Clone(o.keys)
}

// Text returns a key's value as JSON on one line, for messages and comparisons. It is "null" if the key is missing.
func (o *Object) Text(key string) string {
	var text bytes.Buffer
	if o == nil || json.Compact(&text, o.values[key]) != nil {
		return "null"
	}
	return string(replace(text.Bytes(), words))
}

// Raw returns a key's value as [Object.Set] takes it back, or nil if the key is missing.
func (o *Object) Raw(key string) json.RawMessage {
	if o == nil {
		return nil
	}
	return o.values[key]
}

// Has reports whether a key is there, and is not null.
func (o *Object) Has(key string) bool {
	return o != nil && o.values[key] != nil && string(o.values[key]) != "null"
}

// Get reads a key's value as encoding/json does. If there is none, into stays as it is.
func (o *Object) Get(key string, into any) error {
	if o.Has(key) && json.Unmarshal(o.values[key], into) != nil {
		return fault.Malformed("%q cannot be %.100s", key, o.Text(key))
	}
	return nil
}

// String returns a key's value if it is a string, and else "".
func (o *Object) String(key string) (text string) {
	_ = o.Get(key, &text)
	return text
}

// Object returns a copy of a key's value if it is an object, and else nil.
func (o *Object) Object(key string) *Object {
	if inner := new(Object); o.Has(key) && o.Get(key, inner) == nil {
		return inner
	}
	return nil
}

// Set gives a key a value that encoding/json can write. A new key comes last.
func (o *Object) Set(key string, value any) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err) // the caller has chosen the value's type, and checked that a float is finite
	}
	o.put(key, bytes.TrimSpace(text.Bytes()))
}

func (o *Object) put(key string, value json.RawMessage) {
	if o.values == nil {
		o.values = map[string]json.RawMessage{}
	}
	if o.values[key] == nil {
		o.keys = append(o.keys, key)
	}
	o.values[key] = value
}

// Delete removes keys, and reports whether one was there.
func (o *Object) Delete(keys ...string) (found bool) {
	for _, key := range keys {
		found = found || o.values[key] != nil
		delete(o.values, key)
	}
	o.keys = slices.DeleteFunc(o.keys, func(key string) bool { return o.values[key] == nil })
	return found
}
