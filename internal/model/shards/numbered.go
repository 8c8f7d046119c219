package shards

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
)

var shardPattern = lazy.Regexp(`^(.*-)(\d{5,6})(-of-(\d{5,6})\..*)$`)

// mostShardsAtOnce bounds the requests for one set, since the count in a name is only a claim.
const mostShardsAtOnce = 256

// shardName is a name such as model-00002-of-00003.safetensors.
type shardName struct {
	before, after string
	digits, count int
}

func parseShardName(name string) (shardName, bool) {
	match := shardPattern().FindStringSubmatch(name)
	if match == nil {
		return shardName{}, false
	}
	count, _ := strconv.Atoi(match[4])
	return shardName{match[1], match[3], len(match[2]), count}, count > 0
}

func (s shardName) numbered(number int) string {
	return fmt.Sprintf("%s%0*d%s", s.before, s.digits, number, s.after)
}

// First returns the name of the first file of the numbered set that name belongs to, if it does.
func First(name string) (first string, numbered bool) {
	set, numbered := parseShardName(name)
	return set.numbered(1), numbered
}

// OnePerSet keeps one name of each numbered set.
func OnePerSet(names []string) []string {
	seen := map[shardName]bool{}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		set, numbered := parseShardName(name)
		again := numbered && seen[set]
		seen[set] = true
		return again
	})
}

// parseNumbered reads a file whose name says that it is one of a set. From a
// folder the whole set is meant, index or not; otherwise only that file.
func (r *Reader) parseNumbered(ctx context.Context, file tensor.File, set shardName, whole bool) (*tensor.Model, error) {
	if r.Remote && (whole || path.Ext(file.Name()) == ".gguf") {
		names := make([]string, min(set.count, mostShardsAtOnce))
		for i := range names {
			names[i] = set.numbered(i + 1)
		}
		r.fetch(names, func(shard tensor.File) { _, _ = detect.ReadHead(shard) })
	}
	folder := &watchedFolder{Folder: r.Folder}
	header, err := detect.Parse(file, folder)
	switch {
	case err != nil || len(folder.opened) > 0 || set.count == 1 && file.Name() != set.numbered(0): // some formats find their other files themselves
		return header, err
	case !whole:
		r.Notes.Addf("%s is one of %d shards; for the whole model, give its index or, if it has none, "+
			"a folder with these shards and no other model (from a web server, download them first)", file.Name(), set.count)
		return header, nil
	}
	joined := &tensor.Model{Metadata: map[string]any{}}
	first, last := 1, set.count
	if file.Name() == set.numbered(0) {
		// Of the sets that start at 0, some end at their count, as gpt-oss does, and some one before it.
		first = 0
		if _, err := r.Folder.Open(set.numbered(last)); errors.Is(err, fs.ErrNotExist) {
			r.Notes.Addf("the shards are numbered from 0, and there is no %s; the %d before it are taken as the whole model", set.numbered(last), set.count)
			last--
		}
	}
	for number := first; number <= last; number++ {
		tensors, _, err := r.parseShard(ctx, set.numbered(number), joined)
		if err != nil {
			return nil, err
		}
		joined.Tensors = append(joined.Tensors, tensors...)
	}
	return joined, limit.Tensors.Check(uint64(len(joined.Tensors)))
}
