package tree

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// NAME_MAX is 255, which leaves room for a "~N" and an extension.
	maxSegment = 240
	// A longer segment is cut to keptBytes, and gets a hash of the whole.
	keptBytes = 200
	// PATH_MAX is 4096, which leaves room for a mount point and a view's folder.
	maxPath = 3800
)

// A rank says how much a name changed on its way to a path. If two paths collide, the lower rank keeps it.
type rank uint8

const (
	unchanged rank = iota
	nested         // its dots became folders, and nothing else
	changed
)

// naming turns names into paths, before collisions are resolved.
type naming struct{ nest bool }

func (n naming) isSeparator(c rune) bool { return c == '/' || n.nest && c == '.' }

// headLength returns the length of the first segment of a path.
func (n naming) headLength(path string) int {
	if !n.nest {
		head, _, _ := strings.Cut(path, "/")
		return len(head)
	}
	for i := range len(path) {
		if n.isSeparator(rune(path[i])) {
			return i
		}
	}
	return len(path)
}

// path returns legal segments with one separator between each two, in at most
// maxLength bytes. An ordinary name is its own path, so it costs no memory.
func (n naming) path(name string, maxLength int) (string, rank) {
	path := name
	if !n.isOrdinary(name) {
		segments := strings.FieldsFunc(name, n.isSeparator)
		for i := range segments {
			segments[i] = segment(segments[i])
		}
		path = cmp.Or(strings.Join(segments, "/"), segment(""))
	}
	switch dotted := n.nest && strings.Contains(name, "."); {
	case len(path) > maxLength && dotted:
		return segment(strings.ReplaceAll(name, ".", "%2E")), changed
	case len(path) > maxLength:
		return segment(name), changed
	case path == name && dotted:
		return path, nested
	case path == name:
		return path, unchanged
	default:
		return path, changed
	}
}

// isOrdinary reports whether each segment of a name is legal as it stands.
func (n naming) isOrdinary(name string) bool {
	for rest := name; ; {
		length := n.headLength(rest)
		if length == 0 || length > maxSegment || isDots(rest[:length]) {
			return false
		}
		if length == len(rest) {
			return isPrintable(name)
		}
		rest = rest[length+1:]
	}
}

func isDots(s string) bool { return s == "." || s == ".." }

func isPrintable(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
		}
	}
	return true
}

// segment turns any text into one legal file name.
func segment(s string) string {
	switch {
	case s == "":
		return "_"
	case isDots(s):
		return strings.Repeat("%2E", len(s))
	case !isPrintable(s) || strings.Contains(s, "/"):
		s = escape(s)
	}
	if len(s) <= maxSegment {
		return s
	}
	end := keptBytes
	for !utf8.RuneStart(s[end]) {
		end--
	}
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%s~%x", s[:end], sum[:8])
}

func escape(s string) string {
	var escaped []byte
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && size == 1; invalid || r == '/' || unicode.IsControl(r) {
			for i := range size {
				escaped = fmt.Appendf(escaped, "%%%02X", s[i])
			}
		} else {
			escaped = append(escaped, s[:size]...)
		}
		s = s[size:]
	}
	return string(escaped)
}
