package report

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/stats"
)

// PrintStats writes the rows as a table. Where that is wider than columns, each name
// goes above its numbers. With columns 0, a tensor is always one line.
func PrintStats(w io.Writer, r *stats.Report, columns int) error {
	table := term.Table{{Title: "NAME"}}
	table = append(table, term.RightAligned("MIN", "MAX", "MEAN", "STD", "ZEROS", "NAN", "INF")...)
	table = append(table, term.Column{Title: "SPREAD"})
	table.FitAll(len(r.Rows), func(i int) []string { return statsCells(&r.Rows[i]) })
	stacked := columns > 0 && table.Width() > columns
	if stacked {
		table[0] = term.Column{}
	}
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, row := range r.Rows {
		cells := statsCells(&row)
		if stacked {
			fmt.Fprintf(out, "%s  %s %v\n", cells[0], term.Safe(row.DType), tensor.Shape(row.Shape))
			cells[0] = ""
		}
		fmt.Fprintln(out, table.Row(cells))
	}
	for _, row := range r.Rows {
		if row.FirstNonFinite != nil {
			fmt.Fprintf(out, "%s: first NaN or Inf at %v\n", term.Safe(row.Name), tensor.Shape(row.FirstNonFinite))
		}
	}
	return out.Flush()
}

func statsCells(r *stats.Row) []string {
	if r.Packed {
		return []string{term.Safe(r.Name), "-", "-", "-", "-", "-", "-", "-", "packed codes"}
	}
	counts := []string{fmt.Sprint(r.Zeros), fmt.Sprint(r.NaN), fmt.Sprint(r.Inf)}
	if r.Mean == nil {
		return slices.Concat([]string{term.Safe(r.Name), "-", "-", "-", "-"}, counts, []string{"-"})
	}
	moments := mapped([]any{r.Min, r.Max, *r.Mean, *r.Std}, shortNumber)
	return slices.Concat([]string{term.Safe(r.Name)}, moments, counts, []string{sparkline(r.Histogram[:])})
}

func shortNumber(value any) string {
	if _, isFloat := value.(float64); isFloat {
		return fmt.Sprintf("%.3g", value)
	}
	const widest = 9 // --json has every digit
	text := fmt.Sprint(value)
	if rounded, err := strconv.ParseFloat(text, 64); err == nil && len(text) > widest {
		return shortNumber(rounded)
	}
	return text
}

// sparkline draws a histogram. Only an empty bin is a dot, so that one outlier shows.
func sparkline(counts []int64) string {
	levels := []rune("·▁▂▃▄▅▆▇█")
	tallest := slices.Max(counts)
	var text strings.Builder
	for _, n := range counts {
		text.WriteRune(levels[int(math.Ceil(8*float64(n)/float64(tallest)))])
	}
	return text.String()
}
