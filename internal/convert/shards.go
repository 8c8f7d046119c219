package convert

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

var shardNumbers = lazy.Regexp(`^-\d{5}-of-\d{5}$`)

// replaceWithFile and replaceWithShards order the changes so that, after any of them, a loader finds the old model,
// the new one, or a shard missing. Loaders prefer a single file to an index, and an index to shards without one.
func replaceWithFile(file output) []output {
	return slices.Concat([]output{file, {path: file.path + view.IndexSuffix}}, oldShards(file.path))
}

func replaceWithShards(out string, shards []output, index output) []output {
	isNew := map[string]bool{}
	for _, shard := range shards {
		isNew[shard.path] = true
	}
	var inTheWay, others []output
	for _, old := range oldShards(out) {
		if isNew[old.path] {
			inTheWay = append(inTheWay, old)
		} else {
			others = append(others, old)
		}
	}
	others = append(others, output{path: out})
	if len(inTheWay) == 0 {
		return slices.Concat(shards, []output{index}, others)
	}
	// Old and new shards must never make a full set. An index stays throughout,
	// or transformers would fall back on a pytorch_model.bin beside them.
	return slices.Concat(inTheWay, []output{index}, shards, others)
}

// oldShards returns the shards that an earlier conversion to out left.
func oldShards(out string) (old []output) {
	folder, name := filepath.Split(out)
	extension := filepath.Ext(name)
	entries, _ := os.ReadDir(atomicfile.Folder(out)) // the folder may not exist yet
	for _, entry := range entries {
		rest, hasStem := strings.CutPrefix(entry.Name(), strings.TrimSuffix(name, extension))
		numbers, hasExtension := strings.CutSuffix(rest, extension)
		if hasStem && hasExtension && shardNumbers().MatchString(numbers) {
			old = append(old, output{path: folder + entry.Name()})
		}
	}
	return old
}
