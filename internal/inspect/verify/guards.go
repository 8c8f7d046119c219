package verify

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
)

// guards are the checksums that cover more than one part: those of ranges of a file, and of whole files.
type guards struct {
	ranges map[tensor.File][]guard // by offset
	blobs  map[tensor.File]*blob
}

type guard struct {
	*tensor.Part
	err error
}

func newGuards(guarded []tensor.Part, errs []error, blobs []*blob) guards {
	all := guards{ranges: map[tensor.File][]guard{}, blobs: map[tensor.File]*blob{}}
	for _, b := range blobs {
		all.blobs[b.file] = b
	}
	for i := range guarded {
		if part := &guarded[i]; array.Checkable(part.Digest) {
			all.ranges[part.File] = append(all.ranges[part.File], guard{Part: part, err: errs[i]})
		}
	}
	for _, ranges := range all.ranges {
		slices.SortFunc(ranges, func(a, b guard) int { return cmp.Compare(a.Offset, b.Offset) })
	}
	return all
}

// doubt says why no checksum vouches for a part that was read without an error, or returns "" if one does.
// failed says that a checksum covers the part, and does not match.
func (all guards) doubt(part *tensor.Part) (reason string, failed bool) {
	if array.Checkable(part.Digest) {
		return "", false
	}
	ranges := all.ranges[part.File]
	if i := sort.Search(len(ranges), func(i int) bool { return ranges[i].Offset > part.Offset }) - 1; i >= 0 {
		switch around := ranges[i]; {
		case part.Offset+part.Length > around.Offset+around.Length:
		case around.err != nil:
			return fmt.Sprintf("stored in %s, which failed", around.Name), true
		default:
			return "", false
		}
	}
	b := all.blobs[part.File]
	switch {
	case b != nil && b.matches:
		return "", false
	case b != nil && b.err != nil:
		return fmt.Sprintf("stored in %s, which failed", b.file.Name()), true
	case b != nil:
		return "the name of its file looks like a hash, but is not that of its content", false
	case part.Digest != nil:
		return fmt.Sprintf("unknown digest algorithm %.40q", part.Digest.Algorithm), false
	}
	return NoChecksum, false
}
