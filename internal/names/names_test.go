package names

import (
	"slices"
	"testing"

	"tensorfs/formats/tensor"
)

func named(names ...string) (tensors []tensor.Tensor) {
	for _, name := range names {
		tensors = append(tensors, tensor.Tensor{Name: name})
	}
	return tensors
}

func TestCompare(t *testing.T) {
	ordered := []string{"", "0", "00", "a", "a.02.x", "a.2.x", "a.2.y", "a.10", "a.99999999999999999999999", "a.b", "a1"}
	for i, a := range ordered {
		for j, b := range ordered {
			if got := Compare(a, b); (got < 0) != (i < j) || (got == 0) != (i == j) {
				t.Errorf("Compare(%q, %q) = %d", a, b, got)
			}
		}
	}
}

func TestSelect(t *testing.T) {
	tensors := named("a/b.10", "a/b.2", "w[0]", "x[", "line\nbreak")
	for glob, want := range map[string][]int{
		"a*": {1, 0}, "a?b.?": {1}, "*.[!2]*": {0}, "*[0-9]": {1, 0}, "w[0]": {2}, "x[": {3}, "l*k": {4}, "b": nil,
	} {
		picked, unmatched := Select(tensors, []string{glob})
		if !slices.Equal(picked, want) || (unmatched != nil) != (want == nil) {
			t.Errorf("%q picks %v and gives %v, want %v", glob, picked, unmatched, want)
		}
	}
}
