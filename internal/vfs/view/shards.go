package view

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/names"
	"tensorfs/internal/write/jsontext"
)

// IndexSuffix follows the name of the weights in the name of their shards' index.
const IndexSuffix = ".index.json"

// SortForShards puts members in natural order, so that a shard holds neighbouring layers, as loaders go through them.
func SortForShards(members []Member) {
	slices.SortStableFunc(members, func(a, b Member) int { return names.Compare(a.Name, b.Name) })
}

// Split fills shards in order, each with up to maxSize bytes of data. A larger tensor
// has a shard to itself. With a maxSize of 0, there is one shard.
func Split(members []Member, maxSize int64) (shards [][]Member) {
	start, size := 0, int64(0)
	for i := range members {
		if maxSize > 0 && i > start && members[i].Size() > maxSize-size {
			shards = append(shards, members[start:i])
			start, size = i, 0
		}
		size += members[i].Size()
	}
	return append(shards, members[start:])
}

// ShardPath returns the path of a shard, counted from 1, of the weights that would otherwise be the file whole.
func ShardPath(whole string, number, count int) string {
	if count == 1 {
		return whole
	}
	extension := path.Ext(whole)
	return fmt.Sprintf("%s-%05d-of-%05d%s", strings.TrimSuffix(whole, extension), number, count, extension)
}

// ShardIndex returns the text of the index of shards that are named after whole.
func ShardIndex(whole string, shards [][]Member) []byte {
	weightMap := map[string]any{}
	var total int64
	for i, members := range shards {
		file := path.Base(ShardPath(whole, i+1, len(shards)))
		for _, member := range members {
			weightMap[member.Name] = file
			total += member.Size()
		}
	}
	return jsontext.Document(map[string]any{"metadata": map[string]any{"total_size": total}, "weight_map": weightMap})
}
