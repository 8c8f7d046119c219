package listing

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
)

const (
	headerWidth = 80
	wordWidth   = 24 // of a version, a key or a value
)

// Format returns a model's format and version as safe text: "zt 1.2.0".
func Format(model *tensor.Model) string {
	return strings.TrimSpace(model.Format + " " + term.Clip(model.Version, wordWidth))
}

// metadataLine shows as many keys as fit in one line, and counts the rest.
func metadataLine(metadata map[string]any) string {
	line := "metadata:"
	separator := " "
	keys := slices.Sorted(maps.Keys(metadata))
	more := func(shown int) string {
		if shown == len(keys) {
			return ""
		}
		return fmt.Sprintf(" (+%d more)", len(keys)-shown)
	}
	for i, key := range keys {
		longer := line + separator + term.Clip(key, wordWidth) + "=" + brief(metadata[key])
		if term.Width(longer+more(i+1)) > headerWidth {
			return line + more(i)
		}
		line = longer
		separator = ", "
	}
	return line
}

func brief(value any) string {
	switch reflect.ValueOf(value).Kind() {
	case reflect.Invalid:
		return "null"
	case reflect.Map:
		return "{...}"
	case reflect.Slice:
		return "[...]"
	default:
		return term.Clip(fmt.Sprint(value), wordWidth)
	}
}
