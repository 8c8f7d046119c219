package names

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

const (
	shortlist     = 200 // names that get the costly comparison
	comparedBytes = 256 // of a name's end, since edit distance takes the square of that
	suggestions   = 3
)

type candidate struct {
	name string
	cost int
}

func byCost(a, b candidate) int { return cmp.Compare(a.cost, b.cost) }

// Nearest returns those of the sorted names that are most like a wrong one. One linear pass keeps those
// that share the most pairs of letters with it, and edit distance ranks them.
func Nearest(sorted iter.Seq[string], wrong string) []string {
	wrong = folded(wrong)
	var pairs [1 << 16]int16
	countPairs(&pairs, wrong, 1)
	var best []candidate
	var last string
	for whole := range sorted {
		if best != nil && whole == last {
			continue
		}
		last = whole
		name := folded(whole)
		shared := countPairs(&pairs, name, -1)
		countPairs(&pairs, name, 1)
		c := candidate{name: whole, cost: len(name) - 3*shared}
		if len(best) < shortlist || c.cost < best[shortlist-1].cost {
			at, _ := slices.BinarySearchFunc(best, candidate{cost: c.cost + 1}, byCost)
			best = slices.Insert(best, at, c)
			best = best[:min(len(best), shortlist)]
		}
	}
	for i := range best {
		name := folded(best[i].name)
		best[i].cost = distance(name, wrong)
		// A missing or an extra prefix counts as one mistake.
		for _, rest, ok := strings.Cut(name, "."); ok; _, rest, ok = strings.Cut(rest, ".") {
			best[i].cost = min(best[i].cost, 1+distance(rest, wrong))
		}
		if strings.Contains(name, wrong) || name != "" && strings.HasSuffix(wrong, "."+name) {
			best[i].cost = min(best[i].cost, 1)
		}
	}
	slices.SortStableFunc(best, byCost)
	var names []string
	for _, c := range best[:min(len(best), suggestions)] {
		if c.cost <= min(best[0].cost+1, len(wrong)/2+1) {
			names = append(names, c.name)
		}
	}
	return names
}

// NearestWords returns those of a few short words, such as flags, that a wrong one is a typo for, or a part of.
func NearestWords(words []string, wrong string) (nearest []string) {
	const shortest = 3 // with fewer letters, too many words are alike
	wrong = strings.ReplaceAll(folded(wrong), "_", "-")
	farthest := min(len(wrong)/2, 2)
	least := farthest
	for _, word := range words {
		cost := distance(word, wrong)
		if cost > 2 && (strings.Contains(word, wrong) || strings.HasPrefix(wrong, word)) {
			cost = farthest
		}
		if cost < least {
			nearest = nil
			least = cost
		}
		if cost == least && len(wrong) >= shortest {
			nearest = append(nearest, word)
		}
	}
	return nearest
}

// folded returns the end of a name in lower case, as names are compared.
func folded(name string) string { return strings.ToLower(name[max(len(name)-comparedBytes, 0):]) }

// countPairs adds delta to the count of each pair of neighbouring bytes in text.
// It returns how many of those pairs had a count above 0.
func countPairs(pairs *[1 << 16]int16, text string, delta int16) (found int) {
	for i := 1; i < len(text); i++ {
		count := &pairs[uint16(text[i-1])<<8|uint16(text[i])]
		if *count > 0 {
			found++
		}
		*count += delta
	}
	return found
}

// distance is Levenshtein's, in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			above := row[j+1]
			row[j+1] = min(diagonal, row[j]+1, above+1)
			diagonal = above
		}
	}
	return row[len(b)]
}
