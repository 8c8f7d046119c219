// Package term prepares text for a terminal. Names, paths and errors come from
// strangers' files, so whatever prints them passes them through [Safe] first.
package term

import (
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mattn/go-runewidth"
	xterm "golang.org/x/term"
)

// Safe returns text as one line of visible characters: control characters,
// invisible ones and invalid UTF-8 become Go escapes, such as \x1b.
func Safe(text string) string {
	var safe strings.Builder
	safe.Grow(len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r != utf8.RuneError && strconv.IsGraphic(r) {
			safe.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			safe.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return safe.String()
}

// SafeLines is [Safe] for text of several lines, and ends the last.
func SafeLines(text string) string {
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Safe(line)
	}
	return strings.Join(lines, "\n") + "\n"
}

// Clip is [Safe], cut to at most width columns.
func Clip(text string, width int) string {
	// Metadata can be megabytes long; no more than this can show.
	if maxBytes := (width + 1) * utf8.UTFMax; len(text) > maxBytes {
		text = text[:maxBytes]
	}
	return runewidth.Truncate(Safe(text), width, "...")
}

// Width returns the columns that safe text takes.
func Width(safe string) int { return runewidth.StringWidth(safe) }

// Columns returns the width of the terminal that w is, or 0 if it is none.
func Columns(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok {
		return 0
	}
	columns, _, err := xterm.GetSize(int(file.Fd()))
	switch {
	case err != nil:
		return 0
	case columns == 0: // a serial line, or a pseudo-terminal that nobody sized
		return 80
	}
	return columns
}
