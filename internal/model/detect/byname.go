package detect

import (
	"path"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

var (
	// A shard index, perhaps of a variant: model.safetensors.index.fp16.json.
	indexSuffix = lazy.Regexp(`\.index(\.[^.]+)?\.json$`)
	clutter     = lazy.Regexp(`^(\.|(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.)`)
)

// IsClutter knows what training saves beside the weights, and dot-files such as macOS's ._model.safetensors.
func IsClutter(name string) bool { return clutter().MatchString(name) }

// ByName returns the format that the name of a file or of a shard index suggests, or nil.
func ByName(name string) *Format {
	suffix := strings.ToLower(path.Ext(indexSuffix().ReplaceAllString(name, "")))
	if strings.HasSuffix(name, ".weights.json") { // Keras's index
		suffix = ".h5"
	}
	for i := range table {
		if slices.Contains(table[i].suffixes, suffix) {
			return &table[i]
		}
	}
	return nil
}

// GroupByFormat returns the files of each format, the preferred one first, and leaves out clutter.
// It gives either the formats of last resort or the others.
func GroupByFormat(files []string, formatOf func(name string) *Format, lastResort bool) (groups [][]string) {
	byFormat := map[*Format][]string{}
	for _, name := range files {
		if !IsClutter(name) {
			format := formatOf(name)
			byFormat[format] = append(byFormat[format], name)
		}
	}
	for i := range table {
		if names := byFormat[&table[i]]; names != nil && table[i].LastResort == lastResort {
			groups = append(groups, names)
		}
	}
	return groups
}
