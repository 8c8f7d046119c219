package stats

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
)

// Print writes the rows as a table. Where that is wider than columns, each name
// goes above its numbers. With columns 0, a tensor is always one line.
func (r *Report) Print(w io.Writer, columns int) error {
	table := term.Table{{Title: "NAME"}}
	for _, title := range []string{"MIN", "MAX", "MEAN", "STD", "ZEROS", "NAN", "INF"} {
		table = append(table, term.Column{Title: title, Right: true})
	}
	table = append(table, term.Column{Title: "SPREAD"})
	table.FitAll(len(r.Rows), func(i int) []string { return r.Rows[i].cells() })
	stacked := columns > 0 && table.Width() > columns
	if stacked {
		table[0] = term.Column{}
	}
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, row := range r.Rows {
		cells := row.cells()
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

func (r *Row) cells() []string {
	if r.Packed {
		return []string{term.Safe(r.Name), "-", "-", "-", "-", "-", "-", "-", "packed codes"}
	}
	counts := []string{fmt.Sprint(r.Zeros), fmt.Sprint(r.NaN), fmt.Sprint(r.Inf)}
	if r.Mean == nil {
		return slices.Concat([]string{term.Safe(r.Name), "-", "-", "-", "-"}, counts, []string{"-"})
	}
	moments := []string{term.Safe(r.Name), short(r.Min), short(r.Max), short(*r.Mean), short(*r.Std)}
	return slices.Concat(moments, counts, []string{blocks(r.Histogram[:])})
}

func short(value any) string {
	if _, isFloat := value.(float64); isFloat {
		return fmt.Sprintf("%.3g", value)
	}
	const widest = 9 // --json has every digit
	text := fmt.Sprint(value)
	if rounded, err := strconv.ParseFloat(text, 64); err == nil && len(text) > widest {
		return short(rounded)
	}
	return text
}

// blocks draws a histogram. Only an empty bin is a dot, so that one outlier shows.
func blocks(counts []int64) string {
	levels, tallest := []rune("·▁▂▃▄▅▆▇█"), slices.Max(counts)
	var text strings.Builder
	for _, n := range counts {
		text.WriteRune(levels[int(math.Ceil(8*float64(n)/float64(tallest)))])
	}
	return text.String()
}
