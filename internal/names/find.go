package names

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"sort"
	"strings"

	"tensorfs/formats/tensor"
)

// Sort orders tensors bytewise by name, and keeps the order among equal names. It
// sorts positions and then moves each tensor once, as a stable sort of large elements is slow.
func Sort(tensors []tensor.Tensor) {
	if isSorted(tensors) {
		return
	}
	from := make([]int32, len(tensors))
	for i := range from {
		from[i] = int32(i)
	}
	slices.SortFunc(from, func(a, b int32) int {
		if order := strings.Compare(tensors[a].Name, tensors[b].Name); order != 0 {
			return order
		}
		return int(a - b)
	})
	// Follow each cycle of the permutation. A position that is done points to itself.
	for start := range from {
		first := tensors[start]
		at := start
		for int(from[at]) != start {
			next := int(from[at])
			tensors[at] = tensors[next]
			from[at] = int32(at)
			at = next
		}
		tensors[at] = first
		from[at] = int32(at)
	}
}

// Search returns the position of the first tensor of that name, or where one would stand.
func Search(tensors []tensor.Tensor, name string) (position int, found bool) {
	position = sort.Search(len(tensors), func(i int) bool { return tensors[i].Name >= name })
	return position, position < len(tensors) && tensors[position].Name == name
}

// Part returns the position of a tensor's part of that name, or -1.
func Part(t *tensor.Tensor, name string) int {
	return slices.IndexFunc(t.Parts, func(part tensor.Part) bool { return part.Name == name })
}

// Paths looks a path of the mounted tree up, and gives the position of its tensor and, if it is a part's, that too.
type Paths func(path string) (position int, part *tensor.Part, found bool)

// Find returns what a user means by text: the tensor of that name, or else NAME/PART,
// or else what has that path. part is nil for a whole tensor. The error offers near misses.
func Find(tensors []tensor.Tensor, text string, paths Paths) (t *tensor.Tensor, part *tensor.Part, err error) {
	if at, found := Search(tensors, text); found {
		return &tensors[at], nil, nil
	}
	for i := range tensors {
		t = &tensors[i]
		if t.Layout != tensor.Dense && strings.HasPrefix(text, t.Name+"/") {
			if at := Part(t, text[len(t.Name)+1:]); at >= 0 {
				return t, &t.Parts[at], nil
			}
		}
	}
	if at, part, found := paths(text); found {
		return &tensors[at], part, nil
	}
	hint := "`tensorfs ls` lists the names"
	if near := Nearest(namesOf(tensors), text); len(near) > 0 {
		hint = "did you mean " + Quoted(near, " or ") + "?"
	}
	return nil, nil, fmt.Errorf("no tensor is named %q; %s", text, hint)
}

func namesOf(tensors []tensor.Tensor) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range tensors {
			if !yield(tensors[i].Name) {
				return
			}
		}
	}
}

// FindKey returns a value of the metadata. The error offers near misses.
func FindKey(metadata map[string]any, key string) (any, error) {
	if value, found := metadata[key]; found {
		return value, nil
	}
	hint := "`tensorfs meta` shows the keys"
	if near := Nearest(slices.Values(slices.Sorted(maps.Keys(metadata))), key); len(near) > 0 {
		hint = "did you mean " + Quoted(near, " or ") + "?"
	}
	return nil, fmt.Errorf("the metadata has no key %.100q; %s", key, hint)
}

func isSorted(tensors []tensor.Tensor) bool {
	for i := 1; i < len(tensors); i++ {
		if tensors[i].Name < tensors[i-1].Name {
			return false
		}
	}
	return true
}
