package names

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
// and a name always matches itself. If some globs match nothing, it also returns them as [Unmatched].
func Select(tensors []tensor.Tensor, globs []string) (picked []int, err error) {
	var unmatched Unmatched
	wanted := make([]bool, len(tensors))
	for _, glob := range globs {
		pattern := globSyntax.Replace(glob)
		found := false
		for i := range tensors {
			name := tensors[i].Name
			// A malformed pattern can still be a name.
			matched, _ := path.Match(pattern, strings.ReplaceAll(name, "/", hiddenSlash))
			if matched || name == glob {
				wanted[i] = true
				found = true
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
	if unmatched != nil {
		return picked, unmatched
	}
	return picked, nil
}

// Unmatched is the error for globs that match no tensor.
type Unmatched []string

func (globs Unmatched) Error() string { return "no tensor matches " + Quoted(globs, " or ") }
