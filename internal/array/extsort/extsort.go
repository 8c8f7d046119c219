// Package extsort sorts any number of pairs in bounded memory, and stores,
// searches and reads them. Pairs of equal keys keep their order.
package extsort

import (
	"cmp"
	"fmt"
	"io"
)

// A Source gives its pairs to yield until that reports false. It gives the same ones at every call.
type Source func(yield func(Pair) bool) error

// Scratch returns size bytes that fill writes. Bytes kept from an earlier
// sort of the same source may stand in for those of the same name.
type Scratch func(name string, size int64, fill func(io.WriterAt) error) (ReaderAtCloser, error)

// A ReaderAtCloser holds the bytes of a [Scratch].
type ReaderAtCloser interface {
	io.ReaderAt
	io.Closer
}

// Limits bound the memory of a sort.
type Limits struct {
	Run   int64 // pairs that are sorted in memory at once
	FanIn int64 // runs that are merged at once, at least 2
}

// Default takes 16 MiB, and merges once for up to 268 million pairs.
var Default = Limits{Run: 1 << 19, FanIn: 512}

// slots bounds the memory of all the sorts of a process together. A sort holds one while it reads its source,
// so a source must not need another sort.
var slots = make(chan struct{}, 2)

// Sort gives yield the count pairs of source by rising key, until it reports false.
// A source that is in order already needs no scratch and is not sorted.
func (l Limits) Sort(source Source, count int64, scratch Scratch, yield func(Pair) bool) error {
	sorted, last := true, uint64(0)
	err := source(func(pair Pair) bool {
		sorted = pair.Key >= last
		last = pair.Key
		return sorted
	})
	if err != nil {
		return err
	}
	if sorted {
		return source(yield)
	}

	slots <- struct{}{}
	defer func() { <-slots }()
	runs := sortRuns(source, min(l.Run, count))
	for length := l.Run; length < count; length *= l.FanIn {
		runs = l.mergeRuns(runs, length, count, scratch)
	}
	return runs(yield)
}

// sortRuns gives the pairs of source in sorted runs of that length.
func sortRuns(source Source, length int64) Source {
	return func(yield func(Pair) bool) error {
		run, spare := make([]Pair, 0, length), make([]Pair, length)
		flush := func() bool {
			sorted := radixSort(run, spare[:len(run)])
			run = run[:0]
			for _, pair := range sorted {
				if !yield(pair) {
					return false
				}
			}
			return true
		}
		err := source(func(pair Pair) bool {
			run = append(run, pair)
			return len(run) < cap(run) || flush()
		})
		if err == nil {
			flush()
		}
		return err
	}
}

// radixSort sorts pairs into either of its arguments, and returns that one.
func radixSort(pairs, spare []Pair) []Pair {
	const digitBits, digits = 11, 1 << 11
	var varying uint64
	for _, pair := range pairs {
		varying |= pair.Key ^ pairs[0].Key
	}
	for shift := uint(0); varying>>shift != 0; shift += digitBits {
		var positions [digits]int
		for _, pair := range pairs {
			positions[pair.Key>>shift%digits]++
		}
		start := 0
		for digit, n := range &positions {
			positions[digit] = start
			start += n
		}
		for _, pair := range pairs {
			position := &positions[pair.Key>>shift%digits]
			spare[*position] = pair
			*position++
		}
		pairs, spare = spare, pairs
	}
	return pairs
}

// mergeRuns stores runs of that length, and gives runs that are FanIn times as long.
func (l Limits) mergeRuns(runs Source, length, count int64, scratch Scratch) Source {
	return func(yield func(Pair) bool) error {
		stored, err := scratch(fmt.Sprintf("runs(%d)", length), count*PairSize, func(dst io.WriterAt) error {
			w := NewWriter(dst)
			return cmp.Or(runs(w.Put), w.Flush())
		})
		if err != nil {
			return err
		}
		defer stored.Close()
		for first := int64(0); first < count; {
			var group []*Reader
			for ; first < count && int64(len(group)) < l.FanIn; first += length {
				group = append(group, NewReader(stored, first, min(first+length, count)))
			}
			if more, err := merge(group, yield); !more {
				return err
			}
		}
		return nil
	}
}
