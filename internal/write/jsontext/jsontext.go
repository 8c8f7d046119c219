// Package jsontext writes the values of a model as JSON that any parser accepts
// and that is safe to print on a terminal. Equal values give equal text.
package jsontext

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
)

// Append appends value on one line. See [Writer.Value] for the kinds of value.
func Append(dst []byte, value any) []byte {
	w := Writer{Text: dst}
	w.Value(value)
	return w.Text
}

// Document returns value as the text of a file: a line for each key, and a final newline.
func Document(value any) []byte {
	w := Writer{Multiline: true}
	w.Value(value)
	return append(w.Text, '\n')
}

// Writer appends JSON to Text, for objects whose keys have an order.
type Writer struct {
	Text []byte
	// Multiline gives each key a line of its own. Arrays stay on one line.
	Multiline bool

	depth  int
	hasKey bool // the innermost open object has a key
}

// Open begins an object.
func (w *Writer) Open() {
	w.Text = append(w.Text, '{')
	w.depth++
	w.hasKey = false
}

// Key begins a member of the open object, whose value the caller writes next.
func (w *Writer) Key(key string) *Writer {
	switch {
	case w.Multiline && w.hasKey:
		w.Text = append(w.Text, ',')
		w.newLine()
	case w.Multiline:
		w.newLine()
	case w.hasKey:
		w.Text = append(w.Text, ", "...)
	}
	w.hasKey = true
	w.Text = append(appendString(w.Text, key), ": "...)
	return w
}

// Close ends the open object.
func (w *Writer) Close() {
	w.depth--
	if w.Multiline && w.hasKey {
		w.newLine()
	}
	w.Text = append(w.Text, '}')
	w.hasKey = true
}

func (w *Writer) newLine() {
	w.Text = append(w.Text, '\n')
	for range w.depth {
		w.Text = append(w.Text, "  "...)
	}
}

// String writes a string. Invalid UTF-8, which JSON cannot hold, becomes U+FFFD.
func (w *Writer) String(s string) { w.Text = appendString(w.Text, s) }

// Int writes an integer.
func (w *Writer) Int(n int64) { w.Text = strconv.AppendInt(w.Text, n, 10) }

// Ints writes an array of integers.
func (w *Writer) Ints(numbers []int64) {
	w.array(len(numbers), func(i int) { w.Int(numbers[i]) })
}

// Value writes nil, a boolean, a Go number, a *big.Int, a json.Number, a string,
// a []byte (as base64), a slice of values or a map[string]any (with sorted keys).
// NaN and the infinities become strings, as does a value of any other kind.
func (w *Writer) Value(value any) {
	switch value := value.(type) {
	case nil:
		w.Text = append(w.Text, "null"...)
	case json.Number:
		w.Text = appendNumber(w.Text, value)
	case *big.Int:
		w.Text = value.Append(w.Text, 10)
	case []byte:
		w.String(base64.StdEncoding.EncodeToString(value))
	case map[string]any:
		w.Open()
		for _, key := range slices.Sorted(maps.Keys(value)) {
			w.Key(key).Value(value[key])
		}
		w.Close()
	default:
		w.byKind(reflect.ValueOf(value))
	}
}

func (w *Writer) byKind(value reflect.Value) {
	switch {
	case value.CanInt():
		w.Int(value.Int())
	case value.CanUint():
		w.Text = strconv.AppendUint(w.Text, value.Uint(), 10)
	case value.CanFloat():
		w.Text = appendFloat(w.Text, value.Float())
	case value.CanComplex():
		w.Value([]float64{real(value.Complex()), imag(value.Complex())})
	case value.Kind() == reflect.Bool:
		w.Text = strconv.AppendBool(w.Text, value.Bool())
	case value.Kind() == reflect.String:
		w.String(value.String())
	case value.Kind() == reflect.Slice:
		w.array(value.Len(), func(i int) { w.Value(value.Index(i).Interface()) })
	default:
		w.String(fmt.Sprint(value))
	}
}

func (w *Writer) array(length int, writeElement func(int)) {
	multiline := w.Multiline
	w.Multiline = false
	w.Text = append(w.Text, '[')
	for i := range length {
		if i > 0 {
			w.Text = append(w.Text, ", "...)
		}
		writeElement(i)
	}
	w.Text = append(w.Text, ']')
	w.Multiline = multiline
}
