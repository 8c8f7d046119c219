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
	inBytes bool    // a tensor without values differs, so the norms do not tell all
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

// sums adds up tensors under keys.
type sums[K comparable] map[K]*sum

func (s sums[K]) include(key K, next sum) {
	if s[key] == nil {
		s[key] = new(sum)
	}
	s[key].include(next)
}

// A measured tensor is one that was compared, whether it differs or not.
type measured struct {
	name string
	sum
}

// groups returns the groups of names with the same first segments in which a value changed, worst first.
func groups(tensors []measured, depth int) []Change {
	byPrefix := sums[string]{}
	for _, t := range tensors {
		byPrefix.include(names.FirstSegments(t.name, depth), t.sum)
	}
	changes := []Change{}
	for prefix, s := range byPrefix {
		if s.differs() {
			changes = append(changes, s.change(prefix))
		}
	}
	slices.SortFunc(changes, worstFirst)
	return changes
}
