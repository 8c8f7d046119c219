package names

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/lazy"
)

// Rename rewrites names by a regular expression.
type Rename struct {
	pattern     *regexp.Regexp
	replacement string
	Text        string // as it was given
}

// ParseRename reads PATTERN=REPLACEMENT.
func ParseRename(text string) (Rename, error) {
	pattern, replacement, found := strings.Cut(text, "=")
	if !found || pattern == "" {
		return Rename{}, errors.New(`write PATTERN=REPLACEMENT, such as '^module\.='`)
	}
	compiled, err := regexp.Compile(pattern)
	return Rename{pattern: compiled, replacement: replacement, Text: text}, err
}

// Matches reports whether the pattern occurs in a name.
func (r Rename) Matches(name string) bool { return r.pattern.MatchString(name) }

var groupReference = lazy.Regexp(`\$\$|\$\{?(\w+)|\\\d`)

// Check refuses a replacement that is valid and cannot be meant: Go takes \1 for text, and $1_x for a group named 1_x.
func (r Rename) Check() error {
	for _, found := range groupReference().FindAllStringSubmatch(r.replacement, -1) {
		number, err := strconv.Atoi(found[1])
		isGroup := err == nil && number <= r.pattern.NumSubexp() || r.pattern.SubexpIndex(found[1]) >= 0
		if !isGroup && found[0] != "$$" {
			return fmt.Errorf("%s is no group of the pattern; write the first as ${1}", found[0])
		}
	}
	return nil
}

// Renames apply one after another.
type Renames []Rename

// Apply returns what a name becomes.
func (renames Renames) Apply(name string) string {
	for _, r := range renames {
		name = r.pattern.ReplaceAllString(name, r.replacement)
	}
	return name
}

// Pair is a tensor of each of two models.
type Pair struct{ A, B *tensor.Tensor }

// Match pairs tensors by name, and those of a repeated name in order.
// The names that are left over come with them, all in natural order.
func Match(a, b []tensor.Tensor) (pairs []Pair, removed, added []string) {
	waiting := make(map[string][]*tensor.Tensor, len(b))
	for i := range b {
		waiting[b[i].Name] = append(waiting[b[i].Name], &b[i])
	}
	for i := range a {
		name := a[i].Name
		if queue := waiting[name]; len(queue) > 0 {
			pairs = append(pairs, Pair{A: &a[i], B: queue[0]})
			waiting[name] = queue[1:]
		} else {
			removed = append(removed, name)
		}
	}
	for name, queue := range waiting {
		for range queue {
			added = append(added, name)
		}
	}
	slices.SortStableFunc(pairs, func(x, y Pair) int { return Compare(x.B.Name, y.B.Name) })
	slices.SortFunc(removed, Compare)
	slices.SortFunc(added, Compare)
	return pairs, removed, added
}

// SuggestRename returns the change of prefix that pairs the most names that [Match] left over,
// if that is more than are paired now.
func SuggestRename(removed, added []string, paired int) string {
	const sample = 2000   // names that vote
	const maxPrefixes = 8 // that are kept for one ending
	prefixes := map[string][]string{}
	for _, name := range added {
		for _, at := range prefixEnds(name) {
			if known := prefixes[name[at:]]; len(known) <= maxPrefixes {
				prefixes[name[at:]] = append(known, name[:at])
			}
		}
	}
	votes := map[[2]string]int{}
	var best [2]string
	for _, name := range removed[:min(len(removed), sample)] {
		for _, at := range prefixEnds(name) {
			for _, to := range prefixes[name[at:]] {
				swap := [2]string{name[:at], to}
				votes[swap]++
				if votes[swap] > votes[best] {
					best = swap
				}
			}
		}
	}
	// A swap of prefixes that pairs one name or a minority is chance: most names end in "weight".
	isSwap := best[0] != "" && best[1] != ""
	if n := votes[best]; n <= paired || isSwap && (n < 2 || 2*n <= min(len(removed), len(added), sample)) {
		return ""
	}
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(best[0]), "=", `\x3d`)
	return pattern + "=" + strings.ReplaceAll(best[1], "$", "$$")
}

// prefixEnds returns where a name's first few prefixes end, the empty one among them.
func prefixEnds(name string) []int {
	const depth = 4
	ends := []int{0}
	for i := 0; i < len(name)-1 && len(ends) <= depth; i++ {
		if name[i] == '.' || name[i] == '/' {
			ends = append(ends, i+1)
		}
	}
	return ends
}
