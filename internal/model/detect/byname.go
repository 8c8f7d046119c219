package detect

import (
	"path"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
)

var (
	// indexEnding matches a shard index, perhaps of a variant: model.safetensors.index.fp16.json.
	indexEnding = lazy.Regexp(`\.index(\.[^.]+)?\.json$`)
	clutter     = lazy.Regexp(`^(\.|(training_args|optimizer|scheduler|scaler|rng_state(_\d+)?)\.)`)
)

// IsClutter knows what training saves beside the weights, and dot-files such as macOS's ._model.safetensors.
func IsClutter(name string) bool { return clutter().MatchString(name) }

// ByName returns the format that the name of a file or of a shard index suggests, or nil.
func ByName(name string) *Format {
	suffix := strings.ToLower(path.Ext(indexEnding().ReplaceAllString(name, "")))
	return find(func(f *Format) bool {
		return slices.Contains(f.suffixes, suffix) || f.indexSuffix != "" && strings.HasSuffix(name, f.indexSuffix)
	})
}

// GroupByFormat returns the files of each format that has one of these priorities, the preferred format first.
// It leaves out clutter.
func GroupByFormat(files []string, formatOf func(name string) *Format, priorities ...Priority) (groups [][]string) {
	byFormat := map[*Format][]string{}
	for _, name := range files {
		if !IsClutter(name) {
			format := formatOf(name)
			byFormat[format] = append(byFormat[format], name)
		}
	}
	for i := range table {
		if group := byFormat[&table[i]]; group != nil && slices.Contains(priorities, table[i].Priority) {
			groups = append(groups, group)
		}
	}
	return groups
}
