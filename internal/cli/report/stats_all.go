package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/stats"
	"tensorfs/internal/phrase"
)

// A ModelRow is what `stats --all` found in one model.
type ModelRow struct {
	Path string `json:"path"`
	// ModelCounts is nil if the model did not open.
	*ModelCounts
	// Error says why the model, or some of its tensors, could not be read.
	Error string `json:"error,omitempty"`
}

// ModelCounts sums the NaNs and infinities of a model.
type ModelCounts struct {
	NaN     int64    `json:"nan"`
	Inf     int64    `json:"inf"`
	Tensors []string `json:"tensors"` // those that hold one
}

// CountNonFinite sums the rows of a model's tensors.
func CountNonFinite(r *stats.Report) *ModelCounts {
	counts := &ModelCounts{Tensors: []string{}}
	for _, row := range r.NonFinite() {
		counts.NaN += row.NaN
		counts.Inf += row.Inf
		counts.Tensors = append(counts.Tensors, row.Name)
	}
	return counts
}

// HasNonFinite reports whether the model is known to hold a NaN or an infinity.
func (m ModelRow) HasNonFinite() bool { return m.ModelCounts != nil && len(m.Tensors) > 0 }

// PrintModels writes a row for each model, and then names the first that holds a NaN or an infinity.
func PrintModels(w io.Writer, models []ModelRow) error {
	table := term.Table{{Title: "PATH"}}
	table = append(table, term.RightAligned("NAN", "INF")...)
	table = append(table, term.Column{Title: "IN"})
	table.FitAll(len(models), func(i int) []string { return models[i].cells() })
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, m := range models {
		fmt.Fprintln(out, table.Row(m.cells()))
		if m.Error != "" {
			fmt.Fprintln(out, "  ^ error:", term.Clip(m.Error, reasonWidth))
		}
	}
	fmt.Fprintf(out, "\n%s\n", verdictOn(models))
	return out.Flush()
}

func (m ModelRow) cells() []string {
	if m.ModelCounts == nil {
		return []string{term.Safe(m.Path), "-", "-", "-"}
	}
	tensors := "-"
	if m.HasNonFinite() {
		tensors = phrase.AndOthers(term.Clip(m.Tensors[0], keyWidth), len(m.Tensors))
	}
	return []string{term.Safe(m.Path), fmt.Sprint(m.NaN), fmt.Sprint(m.Inf), tensors}
}

func verdictOn(models []ModelRow) string {
	count := phrase.Count(len(models), "model", "models")
	if first := slices.IndexFunc(models, ModelRow.HasNonFinite); first >= 0 {
		return count + "; the first NaN or Inf is in " + term.Safe(models[first].Path)
	}
	if slices.ContainsFunc(models, func(m ModelRow) bool { return m.Error != "" }) {
		return count + "; no NaN or Inf in what could be read"
	}
	return count + "; no NaN or Inf"
}
