// Package listing picks a model's tensors by glob, puts them in natural order,
// sums them and prints them as a table.
package listing

import (
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// path.Match stops a * at a slash, so it is shown a noncharacter instead.
const hiddenSlash = "\uffff"

var globSyntax = strings.NewReplacer("/", hiddenSlash, "[!", "[^")

// Select returns, in natural order, the indexes of the tensors that match one of
// the globs, or of all tensors if there are no globs. A * matches any characters,
// and a name always matches itself. It also returns the globs that matched nothing.
func Select(tensors []tensor.Tensor, globs []string) (picked []int, unmatched []string) {
	wanted := make([]bool, len(tensors))
	for _, glob := range globs {
		pattern, found := globSyntax.Replace(glob), false
		for i := range tensors {
			name := tensors[i].Name
			// A malformed pattern can still be a name.
			matched, _ := path.Match(pattern, strings.ReplaceAll(name, "/", hiddenSlash))
			if matched || name == glob {
				wanted[i], found = true, true
			}
		}
		if !found {
			unmatched = append(unmatched, glob)
		}
	}
	for i := range tensors {
		if wanted[i] || len(globs) == 0 {
			picked = append(picked, i)
		}
	}
	slices.SortStableFunc(picked, func(i, j int) int { return Compare(tensors[i].Name, tensors[j].Name) })
	return picked, unmatched
}
