package term

import (
	"io"

	"tensorfs/internal/write/jsontext"
)

// PrintJSON writes value as indented JSON that is safe on a terminal.
func PrintJSON(w io.Writer, value any) error {
	text, err := jsontext.AppendMarshaled(nil, value, "  ")
	if err == nil {
		_, err = w.Write(append(text, '\n'))
	}
	return err
}
