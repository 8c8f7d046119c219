package layers

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/internal/arch"
	"tensorfs/internal/lazy"
)

// These checks find, from the tensors' names, what an architecture's code ties to the numbers of the layers.

// firstNumber splits a name at its first number.
var firstNumber = lazy.Regexp(`^(.*?\.)(\d+)(?:\.|$)`)

// checkParallelLists fails if the model has another numbered list with an item for each layer.
// Its items probably belong to the layers, and would not follow them.
func (s *selection) checkParallelLists() error {
	const minLayers = 4 // shorter lists match by chance
	lists := map[string]map[string]bool{}
	for i := range s.model.Header().Tensors {
		name := s.model.Header().Tensors[i].Name
		match := firstNumber().FindStringSubmatch(name)
		if match == nil || strings.HasPrefix(name, s.stack.name) || !arch.IsLanguageStack(match[1]) {
			continue
		}
		if lists[match[1]] == nil {
			lists[match[1]] = map[string]bool{}
		}
		lists[match[1]][match[2]] = true
	}
	for _, prefix := range slices.Sorted(maps.Keys(lists)) {
		if len(lists[prefix]) == s.count && s.count >= minLayers {
			return fmt.Errorf("%.100q has an item for each layer too, which would not follow", prefix+"*")
		}
	}
	return nil
}

// checkModules covers the architectures whose code gives a layer its modules by its number, as one does that has a
// norm only in its first layer. It knows them by layers whose modules differ although their kinds are the same.
// In such a model, each layer must go to a number that had the same modules.
func (s *selection) checkModules(kinds []string) error {
	modules := s.modulesByLayer()
	byKind := map[string]string{}
	isExplained := true
	for number, kind := range kinds {
		if own, isPresent := modules[number]; isPresent {
			isExplained = isExplained && cmp.Or(byKind[kind], own) == own
			byKind[kind] = own
		}
	}
	for position, number := range s.order {
		expected, isPresent := modules[min(position, len(kinds)-1)]
		if !isExplained && isPresent && modules[number] != expected {
			return fmt.Errorf("layer %d would become layer %d, which has other modules, "+
				"and no setting says which has which",
				number, position)
		}
	}
	return nil
}

// moduleEnd matches what the name of a weight, or of a tensor that quantises one, has after its module.
var moduleEnd = lazy.Regexp(`\.(q?weight.*|bias(es)?|scales?|qzeros|g_idx|SCB|input_\w*(scale|zero_point))$`)

// modulesByLayer returns, for each layer, a text that lists its modules and its other parameters.
func (s *selection) modulesByLayer() map[int]string {
	sets := map[int]map[string]bool{}
	for i := range s.model.Header().Tensors {
		name, isInLayer := arch.SplitLayerName(s.model.Header().Tensors[i].Name)
		if !isInLayer || name.Stack != s.stack.name {
			continue
		}
		if sets[name.Number] == nil {
			sets[name.Number] = map[string]bool{}
		}
		sets[name.Number][moduleEnd().ReplaceAllString(name.Rest, "")] = true
	}
	modules := map[int]string{}
	for number, set := range sets {
		modules[number] = fmt.Sprint(slices.Sorted(maps.Keys(set)))
	}
	return modules
}
