package report

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"tensorfs/internal/cli/heatmap"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/lazy"
	"tensorfs/internal/names"
)

// A layer's number is the first segment of digits, or else digits that end a segment, as in Flax's "layers_3".
var (
	layerNumbers  = []func() *regexp.Regexp{lazy.Regexp(`(?:^|[./])(\d+)(?:[./]|$)`), lazy.Regexp(`_(\d+)[./]`)}
	expertNumbers = lazy.Regexp(`(experts?[./_])\d+`)
)

// A position is where a tensor stands in the chart: its kind is the row, and its layer the column.
// Outside the layers, layer is "".
type position struct{ kind, layer string }

func positionOf(name string) position {
	name = expertNumbers().ReplaceAllString(strings.TrimSuffix(name, ".weight"), "${1}*")
	for _, pattern := range layerNumbers {
		if match := pattern().FindStringSubmatchIndex(name); match != nil {
			start, end := match[2], match[3]
			return position{kind: name[:start] + "*" + name[end:], layer: name[start:end]}
		}
	}
	return position{kind: name}
}

// chartSums are the tensors' errors, summed in each way that the chart shows.
type chartSums struct {
	cells            map[position]diff.Change
	kinds, layers    map[string]diff.Change
	others           map[string]diff.Change // the tensors outside the layers
	allLayers, whole diff.Change
}

func sumForChart(r *diff.Report) chartSums {
	positions := map[string]position{}
	cells := diff.SumBy(r, func(name string) (position, bool) {
		at := positionOf(name)
		positions[name] = at
		return at, at.layer != ""
	})
	sumBy := func(key func(at position) (string, bool)) map[string]diff.Change {
		return diff.SumBy(r, func(name string) (string, bool) { return key(positions[name]) })
	}
	return chartSums{
		cells:     cells,
		kinds:     sumBy(func(at position) (string, bool) { return at.kind, at.layer != "" }),
		layers:    sumBy(func(at position) (string, bool) { return at.layer, at.layer != "" }),
		others:    sumBy(func(at position) (string, bool) { return at.kind, at.layer == "" }),
		allLayers: sumBy(func(at position) (string, bool) { return "", at.layer != "" })[""],
		whole:     sumBy(func(position) (string, bool) { return "", true })[""],
	}
}

// Chart lays out the relative error by kind of tensor and by layer. It needs [diff.Options.KeepSums].
func (d Diff) Chart(title string) *heatmap.Chart {
	sums := sumForChart(d.Report)
	layers := worstOf(sums.layers, heatmap.MaxColumns)
	kinds := worstOf(sums.kinds, heatmap.MaxRows)
	others := worstOf(sums.others, heatmap.MaxRows)

	chart := &heatmap.Chart{Heading: d.chartHeading(title, sums.whole), Columns: layers}
	shownRows, allRows := len(kinds)+len(others), len(sums.kinds)+len(sums.others)
	if shownRows < allRows || len(layers) < len(sums.layers) {
		const format = "Only the worst %d of %d rows and %d of %d layers are drawn"
		chart.Heading = append(chart.Heading, fmt.Sprintf(format, shownRows, allRows, len(layers), len(sums.layers)))
	}
	if len(kinds) > 0 {
		stack := sharedStack(kinds)
		chart.Corner = cmp.Or(strings.TrimRight(stack, "*./_"), "layer")
		rows := mapped(kinds, func(kind string) heatmap.Row {
			row := chartRow(cmp.Or(kind[len(stack):], "weight"), sums.kinds[kind])
			row.Cells = mapped(layers, func(layer string) heatmap.Cell {
				return chartCell(sums.cells[position{kind: kind, layer: layer}])
			})
			return row
		})
		all := heatmap.Row{Label: "whole layer", Total: chartCell(sums.allLayers)}
		all.Cells = mapped(layers, func(layer string) heatmap.Cell { return chartCell(sums.layers[layer]) })
		chart.Blocks = append(chart.Blocks, rows, []heatmap.Row{all})
	}
	if len(others) > 0 {
		rows := mapped(others, func(name string) heatmap.Row { return chartRow(name, sums.others[name]) })
		chart.Blocks = append(chart.Blocks, rows)
	}
	return chart
}

func (d Diff) chartHeading(title string, whole diff.Change) []string {
	summary := d.Summary()
	if whole.Tensors > 0 && !whole.InBytes {
		summary = fmt.Sprintf("Relative error %.3g%% in all. %s", 100*whole.RelativeError, summary)
	}
	heading := []string{title, summary}
	if d.Scheme != "" {
		heading = append(heading, fmt.Sprintf("These are the codes of %.40s, not weights; add --dequantize", d.Scheme))
	}
	return heading
}

// sharedStack returns what the kinds start with, up to the layer's number, such as "model.layers.*.".
// It returns "" unless that is the same for all.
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
func worstOf(sums map[string]diff.Change, n int) []string {
	var changes []diff.Change
	for name, change := range sums {
		change.Name = name
		changes = append(changes, change)
	}
	slices.SortFunc(changes, diff.WorstFirst)
	worst := mapped(top(changes, n), func(c diff.Change) string { return c.Name })
	slices.SortFunc(worst, names.Compare)
	return worst
}

func chartRow(label string, total diff.Change) heatmap.Row {
	return heatmap.Row{Label: label, Total: chartCell(total), Note: joinTypes(total.TypesB)}
}

func chartCell(c diff.Change) heatmap.Cell {
	switch {
	case c.Tensors == 0:
		return heatmap.Cell{State: heatmap.Absent}
	case !c.Differs():
		return heatmap.Cell{State: heatmap.Equal}
	case c.NonFinite > 0:
		return heatmap.Cell{State: heatmap.NonFinite}
	case math.IsNaN(c.RelativeError) || math.IsInf(c.RelativeError, 0):
		return heatmap.Cell{State: heatmap.Unmeasured}
	}
	return heatmap.Cell{State: heatmap.Measured, Error: c.RelativeError}
}
