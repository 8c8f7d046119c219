package tensorflow

import (
	"io"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
)

// The names of a checkpoint's files.
const (
	IndexSuffix    = ".index"
	State          = "checkpoint" // a text file that names the bundle which was saved last
	VariablesIndex = "variables/variables.index"
)

var dataName = lazy.Regexp(`(?s)^(.*)\.data-\d{5,}-of-\d{5,}$`)

// IndexOfData returns the index that describes a data file, or "" for any other name.
func IndexOfData(name string) string {
	match := dataName().FindStringSubmatch(name)
	if match == nil || strings.HasPrefix(name, "._") { // an AppleDouble file of macOS
		return ""
	}
	return match[1] + IndexSuffix
}

// IsGraph reports whether name is the main file of a SavedModel.
func IsGraph(name string) bool { return name == "saved_model.pb" || name == "saved_model.pbtxt" }

// indexStart matches an index's first record, the header: an empty key, and a short value that holds the number of data
// files and a version.
var indexStart = lazy.Regexp(`(?s)^\x00\x00[\x06-\x10]\x08.{1,5}\x1a`)

// IsIndex reports whether file is a bundle's index, even a truncated one. Other programs use the suffix .index too.
func IsIndex(file tensor.File) (bool, error) {
	head, err := readRange(file, 0, 16)
	if err != nil || indexStart().Match(head) {
		return err == nil, err
	}
	tail, err := readRange(file, max(file.Size()-int64(len(tableMagic)), 0), int64(len(tableMagic)))
	return string(tail) == tableMagic, err
}

func readRange(file tensor.File, offset, maxBytes int64) ([]byte, error) {
	data := make([]byte, min(maxBytes, file.Size()-offset))
	_, err := io.ReadFull(io.NewSectionReader(file, offset, maxBytes), data)
	return data, err
}

var lastSaved = lazy.Regexp(`(?m)^\x{feff}?[ \t]*model_checkpoint_path\s*:\s*` +
	`("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')?`)

// LastSaved returns the index that a [State] file names, or "" if the file is another program's.
// Only the base name counts: the path is often one on the machine that did the training.
func LastSaved(state tensor.File) (string, error) {
	text, err := readRange(state, 0, limit.NameBytes.Max)
	match := lastSaved().FindSubmatch(text)
	if err != nil || match == nil {
		return "", err
	}
	path, ok := unquote(string(match[1]))
	if !ok {
		return "", fault.Malformed("its model_checkpoint_path is cut short or has a broken escape")
	}
	path = path[strings.LastIndexAny(path, `/\`)+1:]
	if path == "." { // the prefix was the folder, with its final slash
		path = ""
	}
	return path + IndexSuffix, nil
}

// unquote reads a string of protobuf's text format, which may escape either kind of quote.
func unquote(quoted string) (text string, ok bool) {
	if quoted == "" {
		return "", false
	}
	var plain []byte
	for rest := quoted[1 : len(quoted)-1]; rest != ""; {
		switch {
		case rest[0] != '\\':
			plain = append(plain, rest[0])
			rest = rest[1:]
		case strings.HasPrefix(rest, `\'`) || strings.HasPrefix(rest, `\"`):
			plain = append(plain, rest[1])
			rest = rest[2:]
		default:
			char, isRune, tail, err := strconv.UnquoteChar(rest, '"')
			if err != nil {
				return "", false
			}
			rest = tail
			if isRune {
				plain = append(plain, string(char)...)
			} else {
				plain = append(plain, byte(char))
			}
		}
	}
	return string(plain), true
}
