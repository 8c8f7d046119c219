package listing

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/phrase"
	"tensorfs/internal/source/remote"
	"tensorfs/internal/vfs/catalog"
)

// A Model is a row of `ls --all`. It has either a Summary or an Error.
type Model struct {
	Path string `json:"path"`
	*Summary
	Notes []string `json:"notes,omitempty"` // about how the model was read
	Error string   `json:"error,omitempty"`
}

// Summary is what a model holds. Tied tensors count once in Parameters and Bytes.
type Summary struct {
	Format       string   `json:"format"`
	Tensors      int      `json:"tensors"`
	Parameters   *big.Int `json:"parameters"` // nil if codes hide their number
	Bytes        *big.Int `json:"bytes"`
	Quantization string   `json:"quantization,omitempty"`
}

// DescribeModels opens each model in turn, a few at a time.
func DescribeModels(ctx context.Context, found []catalog.Node, open catalog.Opener) []Model {
	models := make([]Model, len(found))
	const workers = 8                                          // each holds a header in memory
	_ = parallel.Each(len(found), workers, func(i int) error { // the errors are in the rows
		row := &models[i]
		row.Path = found[i].Name
		err := fault.Catch("listing a model", func() error {
			m, err := catalog.OpenFinished(ctx, found[i], open)
			if err != nil {
				return err
			}
			defer m.Close()
			row.Summary = summarise(ctx, m)
			for _, note := range m.Notes() {
				row.Notes = append(row.Notes, remote.Redact(note))
			}
			return nil
		})
		if err != nil {
			row.Error = remote.Redact(err.Error())
		}
		return nil
	})
	return models
}

func summarise(ctx context.Context, m *model.Model) *Summary {
	tensors := m.Header().Tensors
	all := make([]int, len(tensors))
	for i := range all {
		all[i] = i
	}
	weights, _ := FindWeights(ctx, m.Facts(), tensors, all) // a count that cannot be had shows as unknown
	totals := Sum(tensors, all, model.FindTies(tensors), weights)
	return &Summary{
		Format:       m.Header().Format,
		Tensors:      len(tensors),
		Parameters:   totals.Parameters,
		Bytes:        totals.Bytes,
		Quantization: cmp.Or(m.Facts().Scheme, strings.Join(quantisedTypes(tensors), ",")),
	}
}

// quantisedTypes returns the block types and layouts of the quantised tensors, that with the most bytes first.
func quantisedTypes(tensors []tensor.Tensor) []string {
	sizes := map[string]int64{}
	for i := range tensors {
		if t := &tensors[i]; values.IsQuantised(t) {
			kind := cmp.Or(strings.TrimPrefix(t.Layout, tensor.Dense), t.DType.String())
			sizes[kind] += t.Size()
		}
	}
	return slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), strings.Compare(a, b))
	})
}

// PrintModels writes the rows as a table.
func PrintModels(w io.Writer, models []Model) error {
	table := term.Table{{Title: "PATH"}, {Title: "FORMAT"}}
	table = append(table, term.RightAligned("TENSORS", "PARAMETERS", "SIZE")...)
	table = append(table, term.Column{Title: "QUANTISATION"})
	table.FitAll(len(models), func(i int) []string { return models[i].cells() })
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, m := range models {
		fmt.Fprintln(out, table.Row(m.cells()))
		if m.Summary == nil {
			fmt.Fprintln(out, indent+"^ error:", term.Clip(m.Error, errorWidth))
		}
		for _, note := range m.Notes {
			fmt.Fprintln(out, indent+"^ note:", term.Clip(note, errorWidth))
		}
	}
	fmt.Fprintf(out, "\n%s\n", phrase.Count(len(models), "model", "models"))
	return out.Flush()
}

func (m Model) cells() []string {
	if m.Summary == nil {
		return []string{term.Safe(m.Path), "-", "-", "-", "-", "-"}
	}
	parameters, bytes := (&Group{Parameters: m.Parameters, Bytes: m.Bytes}).formatted()
	quantisation := term.Clip(cmp.Or(m.Quantization, "-"), typeWidth)
	return []string{term.Safe(m.Path), m.Format, humanize.Comma(int64(m.Tensors)), parameters, bytes, quantisation}
}
