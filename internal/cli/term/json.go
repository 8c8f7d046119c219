package term

import (
	"encoding/json"
	"fmt"
	"io"
	"unicode"
	"unicode/utf8"
)

// PrintJSON writes value as indented JSON, through [SafeJSON].
func PrintJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(SafeJSON(w))
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// SafeJSON returns a writer for JSON text that escapes the controls which JSON
// lets through: DEL, the C1 set and those that reorder text. Values stay the same.
func SafeJSON(w io.Writer) io.Writer { return &jsonWriter{w: w} }

type jsonWriter struct {
	w       io.Writer
	partial []byte // the start of a character that the next write ends
}

func (j *jsonWriter) Write(p []byte) (int, error) {
	text := append(j.partial, p...) //nolint:gocritic // partial is replaced below
	safe := make([]byte, 0, len(text))
	for utf8.FullRune(text) {
		r, size := utf8.DecodeRune(text)
		if r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = append(safe, text[:size]...)
		}
		text = text[size:]
	}
	j.partial = text
	if _, err := j.w.Write(safe); err != nil {
		return 0, err
	}
	return len(p), nil
}
