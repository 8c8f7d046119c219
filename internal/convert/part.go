package convert

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

// A Part is one of Count shares of a conversion, counted from 1. The zero value is all of it.
//
// Parts do not hear of each other, so none can tell another's new shard from an old model's. They therefore
// only add files, and refuse a folder that holds anything but the files of this conversion.
type Part struct{ Number, Count int }

func (p Part) String() string {
	if p.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", p.Number, p.Count)
}

// share takes the changes of a whole conversion, and returns the part's files: those to write, and those that an earlier try has left.
func (p Part) share(outputs []output) (missing, present []output, err error) {
	var shards, others []output
	for _, out := range lastChanges(outputs) {
		switch {
		case !mayBeOurs(out):
			return nil, nil, notOurs(out.path)
		case out.shard != nil:
			shards = append(shards, out)
		case out.isFolder || p.Number == 1 && !out.isRemoval():
			others = append(others, out)
		}
	}
	// The first part has a shard, and that comes last: so a full set of shards has all else beside it.
	for _, out := range append(others, p.pick(shards)...) {
		if _, err := os.Lstat(out.path); err != nil {
			missing = append(missing, out)
		} else if out.content != nil {
			present = append(present, out)
		}
	}
	return missing, present, nil
}

// lastChanges keeps the last change to each path.
func lastChanges(outputs []output) (last []output) {
	seen := map[string]bool{}
	for _, out := range slices.Backward(outputs) {
		if !seen[out.path] {
			seen[out.path], last = true, append(last, out)
		}
	}
	slices.Reverse(last)
	return last
}

// pick deals the shards out, the largest first, each to the part that has the fewest bytes.
func (p Part) pick(shards []output) (own []output) {
	slices.SortStableFunc(shards, func(a, b output) int { return cmp.Compare(b.size, a.size) })
	loads := make([]int64, min(p.Count, len(shards)))
	for _, shard := range shards {
		lightest := slices.Index(loads, slices.Min(loads))
		if loads[lightest] += shard.size; lightest+1 == p.Number {
			own = append(own, shard)
		}
	}
	slices.SortFunc(own, func(a, b output) int { return names.Compare(a.path, b.path) })
	return own
}

// mayBeOurs reports whether what is at an output's path, if anything, may be that output. It reads no file.
func mayBeOurs(out output) bool {
	info, err := os.Lstat(out.path)
	if err != nil || out.isFolder {
		return true
	} else if out.link != "" {
		target, _ := os.Readlink(out.path)
		return target == out.link
	}
	return out.content != nil && info.Size() == out.size
}

func notOurs(path string) error {
	return fault.Misuse("%s is not from this conversion, and --part replaces nothing, even with --force; start all parts in an empty folder", path)
}

// tensorsOf returns the tensors in these shards, sorted by name.
func tensorsOf(outputs []output) (tensors []tensor.Tensor) {
	for _, out := range outputs {
		if out.shard != nil {
			for _, member := range out.shard.Members {
				tensors = append(tensors, *member.Source)
			}
		}
	}
	names.Sort(tensors)
	return tensors
}

// checkContents checks that files hold just what would be written to them.
func checkContents(outputs []output) error {
	for _, out := range outputs {
		file, err := os.Open(out.path)
		if err != nil {
			return err
		}
		err = out.content(&comparer{file: file})
		if file.Close(); errors.Is(err, errDiffers) {
			return notOurs(out.path)
		} else if err != nil {
			return err
		}
	}
	return nil
}

var errDiffers = errors.New("the bytes differ")

type comparer struct {
	file   io.Reader
	buffer []byte
}

func (c *comparer) Write(p []byte) (int, error) {
	c.buffer = slices.Grow(c.buffer[:0], len(p))[:len(p)]
	n, err := io.ReadFull(c.file, c.buffer)
	if err == nil && !bytes.Equal(p, c.buffer) {
		return 0, errDiffers
	}
	return n, err
}
