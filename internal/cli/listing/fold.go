package listing

import (
	"strings"

	"tensorfs/internal/cli/term"
)

const indent = "  "

// A nameFitter fits long names into a narrow column and loses nothing of them: the
// start that neighbours share becomes a heading, and their ends go beneath it.
type nameFitter struct {
	width   int
	heading string
}

// fold returns the cell for a name, and the heading to print before it, if a new one starts.
func (f *nameFitter) fold(name string) (heading, cell string) {
	previous := f.heading
	f.heading = name[:f.cut(name)]
	switch f.heading {
	case "":
		return "", name
	case previous:
	default:
		heading = f.heading
	}
	return heading, indent + name[len(f.heading):]
}

// cut returns the length of a name's heading. It prefers to end one after a
// layer's number, also for a short name, so that a layer stays together.
func (f *nameFitter) cut(name string) int {
	shortest := 0
	// A character has up to 4 bytes, so no longer ending can fit. Skipping those keeps a huge name cheap.
	for end := max(2, len(name)-4*f.width); end < len(name); end++ {
		if !strings.ContainsRune("./", rune(name[end-1])) || term.Width(indent+name[end:]) > f.width {
			continue
		}
		if c := name[end-2]; '0' <= c && c <= '9' {
			return end
		}
		if shortest == 0 && term.Width(name) > f.width {
			shortest = end
		}
	}
	return shortest
}
