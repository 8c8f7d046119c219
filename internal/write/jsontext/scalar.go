package jsontext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func appendString(dst []byte, s string) []byte {
	if isPlain(s) {
		return append(append(append(dst, '"'), s...), '"')
	}
	dst, _ = AppendMarshaled(dst, s, "") // any string encodes
	return dst
}

// AppendMarshaled appends value as package json writes it, but also escapes the controls that
// JSON allows bare and a terminal obeys: DEL, the C1 set and those that reorder text.
func AppendMarshaled(dst []byte, value any, indent string) ([]byte, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	dst = slices.Grow(dst, text.Len())
	for _, r := range strings.TrimSuffix(text.String(), "\n") {
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			dst = fmt.Appendf(dst, `\u%04x`, r)
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst, err
}

func isPlain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

// appendFloat formats f as Python does, so that 1.0 is not read as an integer.
func appendFloat(dst []byte, f float64) []byte {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.AppendFloat(dst, f, 'e', -1, 64)
	}
	start := len(dst)
	dst = strconv.AppendFloat(dst, f, 'f', -1, 64)
	if bytes.IndexByte(dst[start:], '.') < 0 {
		dst = append(dst, ".0"...)
	}
	return dst
}

// appendNumber keeps the source's digits, and quotes what is no JSON number.
func appendNumber(dst []byte, number json.Number) []byte {
	text, err := json.Marshal(number)
	if err != nil {
		return appendString(dst, string(number))
	}
	return append(dst, text...)
}
