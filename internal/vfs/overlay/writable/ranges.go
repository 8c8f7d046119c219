package writable

import (
	"slices"
	"sort"
)

// maxRanges bounds the cost of following a writer that jumps about.
const maxRanges = 4096

// A rangeSet records which bytes of a file have been written. It may forget some, but never invents any.
type rangeSet []byteRange // sorted, and no two touch

type byteRange struct{ start, end int64 }

func (s *rangeSet) add(start, end int64) {
	ranges := *s
	first := sort.Search(len(ranges), func(i int) bool { return ranges[i].end >= start })
	past := sort.Search(len(ranges), func(i int) bool { return ranges[i].start > end })
	if first < past {
		start = min(start, ranges[first].start)
		end = max(end, ranges[past-1].end)
	} else if len(ranges) == maxRanges {
		return
	}
	*s = slices.Replace(ranges, first, past, byteRange{start: start, end: end})
}

// truncate forgets the bytes from size on.
func (s *rangeSet) truncate(size int64) {
	*s = slices.DeleteFunc(*s, func(r byteRange) bool { return r.start >= size })
	if last := len(*s) - 1; last >= 0 {
		(*s)[last].end = min((*s)[last].end, size)
	}
}

// covers reports whether all of the first size bytes have been written.
func (s *rangeSet) covers(size int64) bool {
	return size == 0 || len(*s) > 0 && (*s)[0].start == 0 && (*s)[0].end >= size
}
