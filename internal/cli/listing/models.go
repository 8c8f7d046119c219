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
	"golang.org/x/sync/errgroup"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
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
func DescribeModels(ctx context.Context, entries []catalog.Entry, open func(context.Context, string) (*model.Model, error)) []Model {
	models := make([]Model, len(entries))
	var group errgroup.Group
	group.SetLimit(8) // each holds its header in memory
	for i, e := range entries {
		group.Go(func() error {
			models[i].Path = e.Name
			if m, err := catalog.OpenFinished(ctx, e, open); err != nil {
				models[i].Error = remote.Redact(err.Error())
			} else {
				models[i].Summary = summarise(ctx, m)
				for _, note := range m.Notes() {
					models[i].Notes = append(models[i].Notes, remote.Redact(note))
				}
				_ = m.Close()
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in the rows
	return models
}

func summarise(ctx context.Context, m *model.Model) *Summary {
	tensors := m.Header().Tensors
	all, blockBytes := make([]int, len(tensors)), map[string]int64{}
	for i := range tensors {
		if all[i] = i; values.IsQuantised(&tensors[i]) {
			blockBytes[cmp.Or(strings.TrimPrefix(tensors[i].Layout, tensor.Dense), tensors[i].DType.String())] += tensors[i].Size()
		}
	}
	weights, _ := FindWeights(ctx, m.Facts(), tensors, all) // a count that cannot be had shows as unknown
	totals := Sum(tensors, all, model.FindTies(tensors), weights)
	types := slices.SortedFunc(maps.Keys(blockBytes), func(a, b string) int { return cmp.Or(cmp.Compare(blockBytes[b], blockBytes[a]), strings.Compare(a, b)) })
	return &Summary{m.Header().Format, len(tensors), totals.Parameters, totals.Bytes, cmp.Or(m.Facts().Scheme, strings.Join(types, ","))}
}

// PrintModels writes the rows as a table.
func PrintModels(w io.Writer, models []Model) error {
	table := term.Table{
		{Title: "PATH"}, {Title: "FORMAT"}, {Title: "TENSORS", Right: true}, {Title: "PARAMETERS", Right: true}, {Title: "SIZE", Right: true}, {Title: "QUANTISATION"},
	}
	table.FitAll(len(models), func(i int) []string { return models[i].cells() })
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, m := range models {
		if fmt.Fprintln(out, table.Row(m.cells())); m.Summary == nil {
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
	parameters, bytes := (&Group{Parameters: m.Parameters, Bytes: m.Bytes}).sums()
	return []string{term.Safe(m.Path), m.Format, humanize.Comma(int64(m.Tensors)), parameters, bytes, term.Clip(cmp.Or(m.Quantization, "-"), typeWidth)}
}
