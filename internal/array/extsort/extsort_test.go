package extsort

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/internal/array/codec"
)

// memory is scratch space that counts its uses.
type memory struct {
	made, open int
	lose       bool // the second half of what is written
}

type memoryEntry struct {
	*bytes.Reader
	owner *memory
}

func (e memoryEntry) Close() error { e.owner.open--; return nil }

func (m *memory) scratch(_ string, size int64, fill func(io.WriterAt) error) (ReaderAtCloser, error) {
	data := make(codec.Buffer, size)
	if err := fill(data); err != nil {
		return nil, err
	}
	if m.lose {
		data = data[:size/2]
	}
	m.made++
	m.open++
	return memoryEntry{bytes.NewReader(data), m}, nil
}

func (m *memory) sort(limits Limits, pairs []Pair) (sorted []Pair, err error) {
	source := func(yield func(Pair) bool) error {
		slices.Values(pairs)(yield)
		return nil
	}
	err = limits.Sort(source, int64(len(pairs)), m.scratch, func(pair Pair) bool {
		sorted = append(sorted, pair)
		return true
	})
	return sorted, err
}

func randomPairs(count, keyBits int) []Pair {
	random, pairs := rand.New(rand.NewPCG(1, 2)), make([]Pair, count)
	for i := range pairs {
		pairs[i] = Pair{random.Uint64() >> (64 - keyBits), uint64(i)}
	}
	return pairs
}

func TestSortIsStableAndSpillsOnlyWhenItMust(t *testing.T) {
	for _, c := range []struct {
		count, keyBits int
		limits         Limits
		spills         int
	}{
		{0, 8, Default, 0},
		{100, 64, Limits{100, 2}, 0},
		{101, 3, Limits{100, 2}, 1},
		{64, 4, Limits{1, 2}, 6},
		{1000, 5, Limits{7, 3}, 5},
		{30000, 40, Limits{5000, 8}, 1},
	} {
		pairs := randomPairs(c.count, c.keyBits)
		want := slices.SortedStableFunc(slices.Values(pairs), func(a, b Pair) int { return cmp.Compare(a.Key, b.Key) })
		var m memory
		for _, input := range [][]Pair{pairs, want} { // the second adds no spill
			got, err := m.sort(c.limits, input)
			if err != nil || !slices.Equal(got, want) || m.made != c.spills || m.open != 0 {
				t.Errorf("%+v: in order: %t, scratch: %+v, error: %v", c, slices.Equal(got, want), m, err)
			}
		}
	}
}

func TestLostScratchFailsTheSort(t *testing.T) {
	m := memory{lose: true}
	if _, err := m.sort(Limits{10, 4}, randomPairs(100, 20)); !errors.Is(err, io.EOF) || m.open != 0 {
		t.Errorf("got %v with %d entries open", err, m.open)
	}
}
