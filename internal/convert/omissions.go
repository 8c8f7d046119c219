package convert

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/lazy"
)

// placeholder matches what a parser puts for a value that it skips. A copied tree keeps only that text.
var placeholder = lazy.Regexp(`^<(\d+ bytes|repeat) left out>$`)

// checkReadable refuses the first tensor that cannot be read.
// Strings and objects pass, since a target may leave them out.
func checkReadable(tensors []tensor.Tensor) error {
	for i := range tensors {
		if t := &tensors[i]; t.Err() != nil && !values.IsBlank(t) {
			return fmt.Errorf(
				"tensor %.100q: %w; to go without it, pick the other tensors with globs", t.Name, t.Err())
		}
	}
	return nil
}

// noteUnread notes the values at and below a key of the metadata that the parser gave a placeholder.
func (j *job) noteUnread(key string, value any) {
	switch value := value.(type) {
	case string:
		if placeholder().MatchString(value) {
			j.notes.add(key, "metadata left out, since it is bytes, text or a repeat too large to read; "+
				"a placeholder stands for it")
		}
	case []any:
		for i, item := range value {
			j.noteUnread(key+"."+strconv.Itoa(i), item)
		}
	case map[string]any:
		for _, inner := range slices.Sorted(maps.Keys(value)) {
			j.noteUnread(key+"."+inner, value[inner])
		}
	}
}
