package diff

import (
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
)

// A sum takes tensors together, as if they were one long one.
type sum struct {
	measure
	tensors int
	units   float64 // values, or bytes where those were counted; sparse shapes can add up past 64 bits
	inBytes bool    // a tensor without values differs, so the norms are incomplete
	// The types of the tensors that differ.
	typesA, typesB []tensor.DType
}

// differs is true also for tensors of no bytes whose parts do not line up.
func (s *sum) differs() bool { return s.changed > 0 || s.inBytes }

func (s *sum) include(next sum) {
	s.add(next.measure)
	s.tensors += next.tensors
	s.units += next.units
	s.inBytes = s.inBytes || next.inBytes
	s.typesA, s.typesB = union(s.typesA, next.typesA), union(s.typesB, next.typesB)
}

func union(a, b []tensor.DType) []tensor.DType {
	for _, dtype := range b {
		if i, found := slices.BinarySearch(a, dtype); !found {
			a = slices.Insert(a, i, dtype)
		}
	}
	return a
}

// change returns the sum's figures.
func (s *sum) change(name string) Change {
	c := Change{
		Name: name, Tensors: s.tensors, TypesA: s.typesA, TypesB: s.typesB, InBytes: s.inBytes,
		Changed:       s.changed,
		Share:         float64(s.changed) / s.units,
		MaxAbsError:   s.maxError,
		NonFinite:     s.nonFinite,
		RelativeError: s.normError / s.normA,
		Cosine:        max(-1, min(1, s.cosine)),
	}
	if s.normError == 0 {
		c.RelativeError = 0
	}
	if s.normA == 0 || s.normB == 0 {
		c.Cosine = math.NaN()
	}
	if s.units == 0 {
		c.Share = 1
	}
	if s.inBytes {
		c.MaxAbsError, c.RelativeError, c.Cosine = math.NaN(), math.NaN(), math.NaN()
	}
	return c
}

// A measured tensor is one that was compared, whether it differs or not.
type measured struct {
	name string
	sum
}

// SumBy measures the tensors that have the same key as if they were one long tensor. A tensor for which key reports
// false is left out. The results have no Name. It needs [Options.KeepSums].
func SumBy[K comparable](r *Report, key func(name string) (K, bool)) map[K]Change {
	sums := map[K]*sum{}
	for _, t := range r.measured {
		k, isWanted := key(t.name)
		if !isWanted {
			continue
		}
		if sums[k] == nil {
			sums[k] = new(sum)
		}
		sums[k].include(t.sum)
	}
	changes := make(map[K]Change, len(sums))
	for k, s := range sums {
		changes[k] = s.change("")
	}
	return changes
}

// groups sums by the first depth segments of the names, and returns the groups that differ, worst first.
func (r *Report) groups(depth int) []Change {
	prefixOf := func(name string) (string, bool) { return names.FirstSegments(name, depth), true }
	changes := []Change{}
	for prefix, change := range SumBy(r, prefixOf) {
		if change.Differs() {
			change.Name = prefix
			changes = append(changes, change)
		}
	}
	slices.SortFunc(changes, WorstFirst)
	return changes
}
