// Package layers keeps a model's numbered layers and its config in agreement. [Select] is --layers,
// and a [Guard] watches the other transforms that can remove layers.
//
// A stack is one list of layers, such as model.layers.0 to model.layers.31. A model may have several,
// for an encoder and a decoder or for a vision tower.
package layers

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/model"
	"tensorfs/internal/transform"
)

// A stack is what a model has of one list of layers.
type stack struct {
	name    string // as [arch.LayerName] has it
	numbers map[int]bool
	// origins counts its tensors by the stack of the stored model that they come from.
	origins map[string]int
}

// length returns how many layers the stack has from layer 0 up to its first gap.
func (s *stack) length() (n int) {
	for s.numbers[n] {
		n++
	}
	return n
}

// end returns the number after that of the stack's last layer.
func (s *stack) end() int { return slices.Max(slices.Collect(maps.Keys(s.numbers))) + 1 }

// describe names, for a message, those of the stack's layers that are among the first count.
func (s *stack) describe(count int) string {
	var ranges Ranges
	for _, number := range slices.Sorted(maps.Keys(s.numbers)) {
		switch last := len(ranges) - 1; {
		case number >= count:
		case last >= 0 && ranges[last].Last == number-1:
			ranges[last].Last = number
		default:
			ranges = append(ranges, Range{First: number, Last: number})
		}
	}
	return fmt.Sprintf("%.200s in %.200q", ranges, s.name+"*")
}

// stacksOf returns the stacks among the tensors whose names have that prefix, sorted by name.
func stacksOf(m *model.Model, prefix string) []*stack {
	byName := map[string]*stack{}
	for i := range m.Header().Tensors {
		t := &m.Header().Tensors[i]
		name, isInLayer := arch.SplitLayerName(t.Name)
		if !isInLayer || !strings.HasPrefix(t.Name, prefix) {
			continue
		}
		s := byName[name.Stack]
		if s == nil {
			s = &stack{name: name.Stack, numbers: map[int]bool{}, origins: map[string]int{}}
			byName[name.Stack] = s
		}
		s.numbers[name.Number] = true
		if origin, isInLayer := arch.SplitLayerName(transform.Stored(m, t)[0]); isInLayer {
			s.origins[origin.Stack]++
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *stack) int { return strings.Compare(a.name, b.name) })
}
