package diff

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"tensorfs/internal/cli/heatmap"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// A layer's number is the first segment of digits, or else digits that end a segment, as in Flax's "layers_3".
var (
	layerNumbers  = []func() *regexp.Regexp{lazy.Regexp(`(?:^|[./])(\d+)(?:[./]|$)`), lazy.Regexp(`_(\d+)[./]`)}
	expertNumbers = lazy.Regexp(`(experts?[./_])\d+`)
)

// A place is where a tensor stands in the picture. Outside the layers, layer is "".
type place struct{ kind, layer string }

func placeOf(name string) place {
	name = expertNumbers().ReplaceAllString(strings.TrimSuffix(name, ".weight"), "${1}*")
	for _, pattern := range layerNumbers {
		if at := pattern().FindStringSubmatchIndex(name); at != nil {
			return place{name[:at[2]] + "*" + name[at[3]:], name[at[2]:at[3]]}
		}
	}
	return place{kind: name}
}

// Chart lays out the relative error by kind of tensor and by layer. It needs [Options.Chart].
func (r *Report) Chart(title string) *heatmap.Chart {
	cells, kinds, layers, others := sums[place]{}, sums[string]{}, sums[string]{}, sums[string]{}
	var whole, inLayers sum
	for _, t := range r.measured {
		whole.include(t.sum)
		if at := placeOf(t.name); at.layer == "" {
			others.include(at.kind, t.sum)
		} else {
			cells.include(at, t.sum)
			kinds.include(at.kind, t.sum)
			layers.include(at.layer, t.sum)
			inLayers.include(t.sum)
		}
	}
	chart := &heatmap.Chart{Heading: []string{title, r.Summary()}, Columns: worstOf(layers, heatmap.MostColumns)}
	if whole.tensors > 0 && !whole.inBytes {
		chart.Heading[1] = fmt.Sprintf("Relative error %.3g%% in all. %s", 100*whole.change("").RelativeError, r.Summary())
	}
	if r.scheme != "" {
		chart.Heading = append(chart.Heading, fmt.Sprintf("These are the codes of %.40s, not weights; add --dequantize", r.scheme))
	}
	shownKinds, shownOthers := worstOf(kinds, heatmap.MostRows), worstOf(others, heatmap.MostRows)
	if len(shownKinds)+len(shownOthers)+len(chart.Columns) < len(kinds)+len(others)+len(layers) {
		chart.Heading = append(chart.Heading, fmt.Sprintf("Only the worst %d of %d rows and %d of %d layers are drawn",
			len(shownKinds)+len(shownOthers), len(kinds)+len(others), len(chart.Columns), len(layers)))
	}
	if stack := sharedStack(shownKinds); len(kinds) > 0 {
		chart.Corner = cmp.Or(strings.TrimRight(stack, "*./_"), "layer")
		var rows []heatmap.Row
		for _, kind := range shownKinds {
			row := kinds[kind].row(cmp.Or(kind[len(stack):], "weight"))
			row.Cells = mapped(chart.Columns, func(layer string) heatmap.Cell { return cells[place{kind, layer}].cell() })
			rows = append(rows, row)
		}
		all := heatmap.Row{Label: "whole layer", Total: inLayers.cell()}
		all.Cells = mapped(chart.Columns, func(layer string) heatmap.Cell { return layers[layer].cell() })
		chart.Blocks = append(chart.Blocks, rows, []heatmap.Row{all})
	}
	if len(others) > 0 {
		chart.Blocks = append(chart.Blocks, mapped(shownOthers, func(name string) heatmap.Row { return others[name].row(name) }))
	}
	return chart
}

// sharedStack returns the start of the kinds through the layer's number, if they all have the same.
func sharedStack(kinds []string) (stack string) {
	for i, kind := range kinds {
		start := kind[:min(strings.IndexByte(kind, '*')+2, len(kind))]
		if i > 0 && start != stack {
			return ""
		}
		stack = start
	}
	return stack
}

// worstOf returns the names of the n sums with the largest errors, in natural order.
func worstOf(s sums[string], n int) []string {
	changes := mapped(slices.Collect(maps.Keys(s)), func(name string) Change { return s[name].change(name) })
	slices.SortFunc(changes, worstFirst)
	worst := mapped(top(changes, n), func(c Change) string { return c.Name })
	slices.SortFunc(worst, names.Compare)
	return worst
}

func (s *sum) row(label string) heatmap.Row {
	return heatmap.Row{Label: label, Total: s.cell(), Note: joinTypes(s.typesB)}
}

// cell takes nil for a place without a tensor.
func (s *sum) cell() heatmap.Cell {
	switch {
	case s == nil:
		return heatmap.Cell{}
	case !s.differs():
		return heatmap.Cell{State: heatmap.Equal}
	case s.nonFinite > 0:
		return heatmap.Cell{State: heatmap.NonFinite}
	}
	relative := s.change("").RelativeError
	if math.IsNaN(relative) || math.IsInf(relative, 0) {
		return heatmap.Cell{State: heatmap.Unmeasured}
	}
	return heatmap.Cell{State: heatmap.Measured, Error: relative}
}
