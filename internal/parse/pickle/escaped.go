package pickle

import (
	"bufio"
	"errors"
	"io"
	"strconv"
	"strings"
	"unicode"
)

// ErrEscape reports a backslash escape that Python does not write.
var ErrEscape = errors.New("a broken escape")

// escaped reads a string of protocol 0: a line of Latin-1 with backslash escapes,
// which for a Python 2 string is in quotes. A long one is scanned but not kept.
func (in *input) escaped(kind StringKind) *String {
	s := &String{Offset: in.pos, Kind: kind, Escaped: true}
	const quotesAndNewline = 3
	var line []byte
	for err := bufio.ErrBufferFull; err != nil; {
		var chunk []byte
		chunk, err = in.buffer.ReadSlice('\n')
		in.pos += int64(len(chunk))
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			in.fail(err)
			return s
		}
		if len(line) > MaxString+quotesAndNewline { // only the two ends are still needed
			line = append(line[:1], line[len(line)-1])
		}
		line = append(line, chunk...)
	}
	line = line[:len(line)-1]
	s.Length = in.pos - s.Offset - 1
	if kind == Python2 {
		if len(line) < 2 || line[0] != line[len(line)-1] || line[0] != '\'' && line[0] != '"' {
			in.malformed("a string without quotes")
			return s
		}
		line = line[1 : len(line)-1]
		s.Offset++
		s.Length -= 2
	}
	if s.Length <= MaxString {
		var err error
		if s.Value, err = unescape(string(line), kind); err != nil {
			in.malformed(err.Error())
		}
	}
	return s
}

func unescape(line string, kind StringKind) (string, error) {
	var value strings.Builder
	for source := strings.NewReader(line); source.Len() > 0; {
		character, err := ReadEscaped(source)
		switch {
		case err != nil:
			return "", err
		case kind == Text:
			value.WriteRune(character)
		default:
			value.WriteByte(byte(character))
		}
	}
	return value.String(), nil
}

// ReadEscaped reads one character of a [String] that is Escaped.
func ReadEscaped(source io.ByteReader) (rune, error) {
	first, err := source.ReadByte()
	if err != nil || first != '\\' {
		return rune(first), err
	}
	letter, err := inEscape(source)
	if err != nil {
		return 0, err
	}
	if i := strings.IndexByte(`\'"nrt`, letter); i >= 0 {
		return rune("\\'\"\n\r\t"[i]), nil
	}
	width := strings.IndexByte("xuU", letter) // 2, 4 or 8 digits follow
	if width < 0 {
		return 0, ErrEscape
	}
	var digits [8]byte
	for i := range 2 << width {
		if digits[i], err = inEscape(source); err != nil {
			return 0, err
		}
	}
	code, err := strconv.ParseUint(string(digits[:2<<width]), 16, 32)
	if err != nil || code > unicode.MaxRune {
		return 0, ErrEscape
	}
	return rune(code), nil
}

func inEscape(source io.ByteReader) (byte, error) {
	next, err := source.ReadByte()
	if err == io.EOF { //nolint:errorlint // a broken connection wraps it
		err = ErrEscape
	}
	return next, err
}
