package convert

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/internal/lazy"
	"tensorfs/internal/vfs/view"
	"tensorfs/internal/write/atomicfile"
)

const indexSuffix = ".index.json"

var shardNumbers = lazy.Regexp(`^-\d{5}-of-\d{5}$`)

// split fills shards in order. A tensor larger than the limit has one to itself.
func split(members []view.Member, limit int64) (shards [][]view.Member) {
	start, size := 0, int64(0)
	for i := range members {
		if limit > 0 && i > start && members[i].Size() > limit-size {
			shards = append(shards, members[start:i])
			start, size = i, 0
		}
		size += members[i].Size()
	}
	return append(shards, members[start:])
}

func shardPath(out string, number, count int) string {
	if count == 1 {
		return out
	}
	extension := filepath.Ext(out)
	return fmt.Sprintf("%s-%05d-of-%05d%s", strings.TrimSuffix(out, extension), number, count, extension)
}

// replaceWithFile and replaceWithShards order the changes so that, after any of them, a loader finds the old model,
// the new one, or a shard missing. Loaders prefer a single file to an index, and an index to shards without one.
func replaceWithFile(file output) []output {
	return slices.Concat([]output{file, {path: file.path + indexSuffix}}, oldShards(file.path))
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
