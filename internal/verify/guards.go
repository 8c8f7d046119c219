package verify

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/content"
)

// guards holds, for each file, the ranges that have a checksum of their own, by offset.
type guards map[tensor.File][]guard

type guard struct {
	*tensor.Part
	err error
}

func newGuards(guarded []tensor.Part, errs []error) guards {
	all := guards{}
	for i := range guarded {
		if part := &guarded[i]; content.Checkable(part.Digest) {
			all[part.File] = append(all[part.File], guard{part, errs[i]})
		}
	}
	for _, ranges := range all {
		slices.SortFunc(ranges, func(a, b guard) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return all
}

// doubt returns "" if a checksum vouches for a part that read without an error.
// It reports whether the only checksum that covers the part failed.
func (all guards) doubt(part *tensor.Part) (reason string, failed bool) {
	if content.Checkable(part.Digest) {
		return "", false
	}
	ranges := all[part.File]
	if i := sort.Search(len(ranges), func(i int) bool { return ranges[i].Offset > part.Offset }) - 1; i >= 0 {
		switch around := ranges[i]; {
		case part.Offset+part.Length > around.Offset+around.Length:
		case around.err != nil:
			return fmt.Sprintf("stored in %s, which failed", around.Name), true
		default:
			return "", false
		}
	}
	if part.Digest != nil {
		return fmt.Sprintf("unknown digest algorithm %.40q", part.Digest.Algorithm), false
	}
	return noChecksum, false
}
