package shards

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/parse/sniff"
)

var shardPattern = lazy.Regexp(`^(.*-)(\d{5,6})(-of-(\d{5,6})\..*)$`)

// maxPrefetchedShards bounds the requests for one set, since the count in a name is only a claim.
const maxPrefetchedShards = 256

// A shardName is what the names of a set share: all of model-00002-of-00003.safetensors but its first number.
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
	return shardName{before: match[1], after: match[3], digits: len(match[2]), count: count}, count > 0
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

// parseNumbered reads a file whose name says that it is one of a set. With wantsSet it reads the whole set,
// which needs no index, and otherwise only that file.
func (r *Reader) parseNumbered(
	ctx context.Context, file tensor.File, set shardName, wantsSet bool,
) (*tensor.Model, error) {
	format := detect.ByName(file.Name())
	if r.Remote && (wantsSet || format != nil && format.JoinsOwnShards) {
		names := make([]string, min(set.count, maxPrefetchedShards))
		for i := range names {
			names[i] = set.numbered(i + 1)
		}
		r.prefetch(names, func(shard tensor.File) { _, _ = sniff.ReadHead(shard) })
	}
	folder := &watchedFolder{Folder: r.Folder}
	header, err := detect.Parse(file, folder)
	hasJoinedItself := len(folder.opened) > 0
	isOnlyShard := set.count == 1 && file.Name() != set.numbered(0)
	switch {
	case err != nil || hasJoinedItself || isOnlyShard:
		return header, err
	case !wantsSet:
		r.Notes.Addf("%s is one of %d shards; for the whole model, give its index or, if it has none, "+
			"a folder with these shards and no other model (from a web server, download them first)",
			file.Name(), set.count)
		return header, nil
	}
	return r.joinNumbered(ctx, set, file.Name() == set.numbered(0))
}

func (r *Reader) joinNumbered(ctx context.Context, set shardName, startsAtZero bool) (*tensor.Model, error) {
	joined := &tensor.Model{Metadata: map[string]any{}}
	first, last := 1, set.count
	if startsAtZero {
		// Of the sets that start at 0, some end at their count, as gpt-oss does, and some one before it.
		first = 0
		if _, err := r.Folder.Open(set.numbered(last)); errors.Is(err, fs.ErrNotExist) {
			r.Notes.Addf("the shards are numbered from 0, and there is no %s; "+
				"the %d before it are taken as the whole model", set.numbered(last), set.count)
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

// IsCompleteSet reports whether name belongs to a numbered set that has all of its files in a sorted listing.
func IsCompleteSet(name string, files []string) bool {
	set, isNumbered := parseShardName(name)
	if !isNumbered {
		return false
	}
	has := func(number int) bool {
		_, found := slices.BinarySearch(files, set.numbered(number))
		return found
	}
	for number := 1; number < set.count; number++ {
		if !has(number) {
			return false
		}
	}
	return has(set.count) || has(0)
}

// DescribeSet names, for a message, the numbered set that a file belongs to, or else the file.
func DescribeSet(name string) string {
	if set, isNumbered := parseShardName(name); isNumbered {
		return "the set " + set.before + "*" + set.after
	}
	return name
}
