package report

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/phrase"
)

const (
	fewRetyped = 3  // up to this many tensors with the same change of type are named; more are only counted
	typeWidth  = 24 // a file may name a type as it likes
	keyWidth   = 200
)

// Diff shows the result of a comparison.
type Diff struct {
	*diff.Report
	Top int // if not 0, each list shows only this many items
}

// Print writes the report for people. With columns 0, no row is broken.
func (d Diff) Print(w io.Writer, columns int) error {
	out := bufio.NewWriter(w)
	d.printList(out, "Removed (only in A)", d.Removed)
	d.printList(out, "Added (only in B)", d.Added)
	headings, reshaped := groupNames(d.Reshaped, func(p diff.Pair) (string, string) {
		return fmt.Sprintf("%v -> %v", p.A.Shape, p.B.Shape), p.B.Name
	})
	for _, heading := range headings {
		d.printList(out, "Reshaped "+heading, reshaped[heading])
	}
	d.printRetyped(out)
	d.printChanges(out, columns)
	if d.Metadata != nil {
		d.printList(out, "Metadata removed (only in A)", mapped(d.Metadata.Removed, keyLine))
		d.printList(out, "Metadata added (only in B)", mapped(d.Metadata.Added, keyLine))
		d.printList(out, "Metadata changed", mapped(d.Metadata.Changed, keyLine))
	}
	fmt.Fprintln(out, d.Summary())
	return out.Flush()
}

func (d Diff) printList(w io.Writer, title string, list []string) {
	if len(list) == 0 {
		return
	}
	fmt.Fprintf(w, "%s:\n", title)
	for _, item := range top(list, d.Top) {
		fmt.Fprintf(w, "  %s\n", term.Safe(item))
	}
	d.printRest(w, len(list))
	fmt.Fprintln(w)
}

// printRest counts what --top has left out of a list.
func (d Diff) printRest(w io.Writer, length int) {
	if d.Top > 0 && length > d.Top {
		fmt.Fprintf(w, "  ... and %s\n", phrase.Count(length-d.Top, "more", "more"))
	}
}

func (d Diff) printRetyped(w io.Writer) {
	if len(d.Retyped) == 0 {
		return
	}
	fmt.Fprintln(w, "Retyped:")
	headings, retyped := groupNames(d.Retyped, func(p diff.Pair) (string, string) {
		return typeChange([]tensor.DType{p.A.DType}, []tensor.DType{p.B.DType}), p.B.Name
	})
	for _, heading := range headings {
		list := retyped[heading]
		which := phrase.Tensors(len(list))
		if len(list) <= fewRetyped {
			which += " (" + term.Safe(strings.Join(list, ", ")) + ")"
		}
		fmt.Fprintf(w, "  %s: %s\n", heading, which)
	}
	fmt.Fprintln(w)
}

func typeChange(a, b []tensor.DType) string {
	if slices.Equal(a, b) {
		return joinTypes(a)
	}
	return joinTypes(a) + " -> " + joinTypes(b)
}

func joinTypes(types []tensor.DType) string {
	clip := func(dtype tensor.DType) string { return term.Clip(dtype.String(), typeWidth) }
	return strings.Join(mapped(types, clip), ",")
}

func keyLine(e diff.KeyChange) string {
	line := term.Clip(e.Key, keyWidth) + ": " + string(e.A)
	if e.A != nil && e.B != nil {
		line += " -> "
	}
	line += string(e.B)
	if e.Where != "" {
		line += "; " + e.Where
	}
	return line
}

// printChanges prints the groups if there are any, and else the tensors.
func (d Diff) printChanges(w io.Writer, columns int) {
	all, last := d.Changed, "NAME"
	if d.Groups != nil {
		all, last = d.Groups, "PREFIX"
	}
	if len(all) == 0 {
		return
	}
	rows := top(all, d.Top)
	table := term.RightAligned("CHANGED", "MAX ABS", "RELATIVE", "COSINE")
	hasNonFinite := rows[0].NonFinite > 0 // such rows come first
	if hasNonFinite {
		table = append(table, term.Column{Title: "NAN/INF", Right: true})
	}
	table = append(table, term.Column{Title: "DTYPE"}, term.Column{Title: last})
	cells := func(c diff.Change, name string) []string {
		cells := changeCells(c)
		if hasNonFinite {
			cells = append(cells, fmt.Sprint(c.NonFinite))
		}
		return append(cells, typeChange(c.TypesA, c.TypesB), name)
	}
	table.FitAll(len(rows), func(i int) []string { return cells(rows[i], "") })
	nameWidth := math.MaxInt
	left := table.Width() - len(last)
	if columns > 0 {
		nameWidth = columns - left
	}
	fmt.Fprintln(w, table.Row(table.Titles()))
	for _, c := range rows {
		fmt.Fprintln(w, table.Row(cells(c, fold(term.Safe(c.Name), nameWidth, left+2))))
	}
	d.printRest(w, len(all))
	if slices.ContainsFunc(rows, func(c diff.Change) bool { return c.InBytes }) {
		fmt.Fprintln(w, "A row with dashes counts bytes: they are packed codes, or give no values.")
	}
	fmt.Fprintln(w)
}

// fold breaks a name after its dots where it is wider than width.
func fold(name string, width, indent int) string {
	var folded strings.Builder
	used := 0
	for word := range strings.SplitAfterSeq(name, ".") {
		if used > 0 && term.Width(word) > width-used {
			folded.WriteString("\n" + strings.Repeat(" ", indent))
			used = 2
		}
		folded.WriteString(word)
		used += term.Width(word)
	}
	return folded.String()
}

func changeCells(c diff.Change) []string {
	share := fmt.Sprintf("%.1f%%", 100*c.Share)
	switch { // rounding must not say none or all
	case c.Share < 0.001:
		share = "<0.1%"
	case c.Share > 0.999 && c.Share < 1:
		share = ">99.9%"
	}
	if c.InBytes {
		return []string{share, "-", "-", "-"}
	}
	return []string{
		share, fmt.Sprintf("%.3g", c.MaxAbsError), fmt.Sprintf("%.3g", c.RelativeError), fmt.Sprintf("%.6f", c.Cosine),
	}
}

// Summary returns the counts as one line.
func (d Diff) Summary() string {
	if d.Equal() && d.Metadata != nil {
		return "Equal: " + phrase.Tensors(d.Same) + ", and the metadata"
	} else if d.Equal() {
		return "Equal: " + phrase.Tensors(d.Same)
	}
	var counts []string
	add := func(n int, outcome string) {
		if n > 0 {
			counts = append(counts, phrase.Count(n, outcome, outcome))
		}
	}
	add(len(d.Changed), "changed")
	add(len(d.Added), "added")
	add(len(d.Removed), "removed")
	add(len(d.Reshaped), "reshaped")
	add(len(d.Retyped), "retyped")
	add(len(d.Failures), "not compared")
	line := "Tensors: " + strings.Join(append(counts, phrase.Count(d.Same, "same", "same")), ", ")
	if d.Metadata != nil {
		line += ". Metadata: " + phrase.Count(d.Metadata.Count(), "key differs", "keys differ")
	}
	return line
}
