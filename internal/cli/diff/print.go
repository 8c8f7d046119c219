package diff

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/write/jsontext"
)

// PrintJSON writes the report for programs.
func (r *Report) PrintJSON(w io.Writer) error {
	number := func(x float64) json.RawMessage { return jsontext.Append(nil, x) }
	type change struct {
		Name          string          `json:"name"`
		Changed       int64           `json:"changed"`
		NonFinite     int64           `json:"nonfinite"`
		Share         json.RawMessage `json:"share"`
		MaxAbsError   json.RawMessage `json:"max_abs_error"`
		RelativeError json.RawMessage `json:"relative_error"`
		Cosine        json.RawMessage `json:"cosine"`
	}
	changed := make([]change, len(r.Changed))
	for i, c := range r.Changed {
		changed[i] = change{c.Name, c.Changed, c.NonFinite, number(c.Share), number(c.MaxAbsError), number(c.RelativeError), number(c.Cosine)}
	}
	return term.PrintJSON(w, struct {
		Equal    bool     `json:"equal"`
		Added    []string `json:"added"`
		Removed  []string `json:"removed"`
		Reshaped []string `json:"reshaped"`
		Retyped  []string `json:"retyped"`
		Changed  []change `json:"changed"`
		Same     int      `json:"same"`
		Skipped  []string `json:"skipped"`
		Failed   []string `json:"failed"`
	}{
		r.Equal(), append([]string{}, r.Added...), append([]string{}, r.Removed...), namesOf(r.Reshaped), namesOf(r.Retyped), changed, r.Same,
		append([]string{}, r.Skipped...), append([]string{}, r.Failed...),
	})
}

func namesOf(pairs []Pair) []string {
	list := make([]string, len(pairs))
	for i, p := range pairs {
		list[i] = p.B.Name
	}
	return list
}

// Print writes the report for people. With columns 0, no row is broken.
func (r *Report) Print(w io.Writer, columns int) error {
	out := bufio.NewWriter(w)
	printNames(out, "Removed (only in A)", r.Removed)
	printNames(out, "Added (only in B)", r.Added)
	printSteps(out, "Reshaped", r.Reshaped, func(p Pair) string { return fmt.Sprintf("%v -> %v", p.A.Shape, p.B.Shape) })
	printSteps(out, "Retyped", r.Retyped, func(p Pair) string { return fmt.Sprintf("%v -> %v", p.A.DType, p.B.DType) })
	r.printChanges(out, columns)
	fmt.Fprintln(out, r.Summary())
	return out.Flush()
}

func printNames(w io.Writer, title string, list []string) {
	if len(list) == 0 {
		return
	}
	fmt.Fprintf(w, "%s:\n", title)
	for _, name := range list {
		fmt.Fprintf(w, "  %s\n", term.Safe(name))
	}
	fmt.Fprintln(w)
}

// printSteps lists together the pairs that took the same step.
func printSteps(w io.Writer, title string, pairs []Pair, stepOf func(Pair) string) {
	var steps []string
	groups := map[string][]string{}
	for _, p := range pairs {
		step := stepOf(p)
		if groups[step] == nil {
			steps = append(steps, step)
		}
		groups[step] = append(groups[step], p.B.Name)
	}
	for _, step := range steps {
		printNames(w, title+" "+term.Safe(step), groups[step])
	}
}

func (r *Report) printChanges(w io.Writer, columns int) {
	if len(r.Changed) == 0 {
		return
	}
	table := term.Table{{Title: "CHANGED", Right: true}, {Title: "MAX ABS", Right: true}, {Title: "RELATIVE", Right: true}, {Title: "COSINE", Right: true}}
	if r.Changed[0].NonFinite > 0 { // such rows come first
		table = append(table, term.Column{Title: "NAN/INF", Right: true})
	}
	cells := func(c Change) []string { return append(c.cells(), fmt.Sprint(c.NonFinite))[:len(table)] }
	table.Fit(table.Titles())
	for _, c := range r.Changed {
		table.Fit(cells(c))
	}
	room := math.MaxInt
	if columns > 0 {
		room = columns - table.Width() - 2
	}
	fmt.Fprintf(w, "%s  NAME\n", table.Row(table.Titles()))
	for _, c := range r.Changed {
		name := fold(term.Safe(c.Name), room, table.Width()+4)
		fmt.Fprintf(w, "%s  %s\n", table.Row(cells(c)), name)
	}
	if slices.ContainsFunc(r.Changed, func(c Change) bool { return c.InBytes }) {
		fmt.Fprintln(w, "A row with dashes counts bytes: that tensor's values cannot be computed.")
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
	if r.Equal() {
		return "Equal: " + term.Count(r.Same, "tensor", "tensors")
	}
	var counts []string
	words := []string{"changed", "added", "removed", "reshaped", "retyped", "not compared"}
	for i, n := range []int{len(r.Changed), len(r.Added), len(r.Removed), len(r.Reshaped), len(r.Retyped), len(r.Failures)} {
		if n > 0 {
			counts = append(counts, term.Count(n, words[i], words[i]))
		}
	}
	return "Tensors: " + strings.Join(append(counts, term.Count(r.Same, "same", "same")), ", ")
}
