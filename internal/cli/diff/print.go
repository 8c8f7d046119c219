package diff

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
)

const (
	fewRetyped = 3  // up to this many tensors with the same change of type are named; more are only counted
	typeWidth  = 24 // a file may spell a type as it likes
	keyWidth   = 200
)

// Print writes the report for people. With columns 0, no row is broken.
func (r *Report) Print(w io.Writer, columns int) error {
	out := bufio.NewWriter(w)
	r.printList(out, "Removed (only in A)", r.Removed)
	r.printList(out, "Added (only in B)", r.Added)
	steps, reshaped := term.GroupNames(r.Reshaped, func(p Pair) (string, string) { return fmt.Sprintf("%v -> %v", p.A.Shape, p.B.Shape), p.B.Name })
	for _, step := range steps {
		r.printList(out, "Reshaped "+step, reshaped[step])
	}
	r.printRetyped(out)
	r.printChanges(out, columns)
	if r.Metadata != nil {
		r.printList(out, "Metadata removed (only in A)", mapped(r.Metadata.Removed, Entry.line))
		r.printList(out, "Metadata added (only in B)", mapped(r.Metadata.Added, Entry.line))
		r.printList(out, "Metadata changed", mapped(r.Metadata.Changed, Entry.line))
	}
	fmt.Fprintln(out, r.Summary())
	return out.Flush()
}

func (r *Report) printList(w io.Writer, title string, list []string) {
	if len(list) == 0 {
		return
	}
	fmt.Fprintf(w, "%s:\n", title)
	for _, item := range top(list, r.top) {
		fmt.Fprintf(w, "  %s\n", term.Safe(item))
	}
	r.printRest(w, len(list))
	fmt.Fprintln(w)
}

// printRest counts what --top has left out of a list.
func (r *Report) printRest(w io.Writer, length int) {
	if r.top > 0 && length > r.top {
		fmt.Fprintf(w, "  ... and %s\n", term.Count(length-r.top, "more", "more"))
	}
}

func (r *Report) printRetyped(w io.Writer) {
	if len(r.Retyped) == 0 {
		return
	}
	fmt.Fprintln(w, "Retyped:")
	steps, retyped := term.GroupNames(r.Retyped, func(p Pair) (string, string) {
		return typeStep([]tensor.DType{p.A.DType}, []tensor.DType{p.B.DType}), p.B.Name
	})
	for _, step := range steps {
		list := retyped[step]
		which := term.Count(len(list), "tensor", "tensors")
		if len(list) <= fewRetyped {
			which += " (" + term.Safe(strings.Join(list, ", ")) + ")"
		}
		fmt.Fprintf(w, "  %s: %s\n", step, which)
	}
	fmt.Fprintln(w)
}

func typeStep(a, b []tensor.DType) string {
	if slices.Equal(a, b) {
		return joinTypes(a)
	}
	return joinTypes(a) + " -> " + joinTypes(b)
}

func joinTypes(types []tensor.DType) string {
	return strings.Join(mapped(types, func(dtype tensor.DType) string { return term.Clip(dtype.String(), typeWidth) }), ",")
}

func (e Entry) line() string {
	line := term.Clip(e.Key, keyWidth) + ": " + string(e.A)
	if e.A != nil && e.B != nil {
		line += " -> "
	}
	if line += string(e.B); e.Where != "" {
		line += "; " + e.Where
	}
	return line
}

// printChanges prints the groups if there are any, and else the tensors.
func (r *Report) printChanges(w io.Writer, columns int) {
	all, last := r.Changed, "NAME"
	if r.Groups != nil {
		all, last = r.Groups, "PREFIX"
	}
	if len(all) == 0 {
		return
	}
	rows := top(all, r.top)
	table := term.Table{{Title: "CHANGED", Right: true}, {Title: "MAX ABS", Right: true}, {Title: "RELATIVE", Right: true}, {Title: "COSINE", Right: true}}
	hasNonFinite := rows[0].NonFinite > 0 // such rows come first
	if hasNonFinite {
		table = append(table, term.Column{Title: "NAN/INF", Right: true})
	}
	table = append(table, term.Column{Title: "DTYPE"}, term.Column{Title: last})
	cells := func(c Change, name string) []string {
		cells := c.cells()
		if hasNonFinite {
			cells = append(cells, fmt.Sprint(c.NonFinite))
		}
		return append(cells, typeStep(c.TypesA, c.TypesB), name)
	}
	table.FitAll(len(rows), func(i int) []string { return cells(rows[i], "") })
	room, left := math.MaxInt, table.Width()-len(last)
	if columns > 0 {
		room = columns - left
	}
	fmt.Fprintln(w, table.Row(table.Titles()))
	for _, c := range rows {
		fmt.Fprintln(w, table.Row(cells(c, fold(term.Safe(c.Name), room, left+2))))
	}
	r.printRest(w, len(all))
	if slices.ContainsFunc(rows, func(c Change) bool { return c.InBytes }) {
		fmt.Fprintln(w, "A row with dashes counts bytes: they are packed codes, or give no values.")
	}
	fmt.Fprintln(w)
}

// fold breaks a name after its dots where it is wider than room.
func fold(name string, room, indent int) string {
	var folded strings.Builder
	used := 0
	for word := range strings.SplitAfterSeq(name, ".") {
		if used > 0 && term.Width(word) > room-used {
			folded.WriteString("\n" + strings.Repeat(" ", indent))
			used = 2
		}
		folded.WriteString(word)
		used += term.Width(word)
	}
	return folded.String()
}

func (c Change) cells() []string {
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
	return []string{share, fmt.Sprintf("%.3g", c.MaxAbsError), fmt.Sprintf("%.3g", c.RelativeError), fmt.Sprintf("%.6f", c.Cosine)}
}

// Summary returns the counts as one line.
func (r *Report) Summary() string {
	if r.Equal() && r.Metadata != nil {
		return "Equal: " + term.Count(r.Same, "tensor", "tensors") + ", and the metadata"
	} else if r.Equal() {
		return "Equal: " + term.Count(r.Same, "tensor", "tensors")
	}
	var counts []string
	words := []string{"changed", "added", "removed", "reshaped", "retyped", "not compared"}
	for i, n := range []int{len(r.Changed), len(r.Added), len(r.Removed), len(r.Reshaped), len(r.Retyped), len(r.Failures)} {
		if n > 0 {
			counts = append(counts, term.Count(n, words[i], words[i]))
		}
	}
	line := "Tensors: " + strings.Join(append(counts, term.Count(r.Same, "same", "same")), ", ")
	if r.Metadata != nil {
		line += ". Metadata: " + term.Count(r.Metadata.count(), "key differs", "keys differ")
	}
	return line
}
