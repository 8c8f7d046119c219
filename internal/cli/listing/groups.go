package listing

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/big"
	"slices"

	"github.com/dustin/go-humanize"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/phrase"
)

// Group sums the tensors whose names start with the same segments.
// The shapes of sparse tensors cost no bytes, so their sum can pass 64 bits.
type Group struct {
	Prefix     string   `json:"prefix"`
	Tensors    int      `json:"tensors"`
	Parameters *big.Int `json:"parameters"` // nil if codes hide their number
	Bytes      *big.Int `json:"bytes"`
}

func newGroup(prefix string) *Group {
	return &Group{Prefix: prefix, Parameters: new(big.Int), Bytes: new(big.Int)}
}

func (g *Group) add(t *tensor.Tensor, weights Weights) {
	g.Tensors++
	g.Bytes.Add(g.Bytes, big.NewInt(t.Size()))
	if count, known := weights.parameters(t); known && g.Parameters != nil {
		g.Parameters.Add(g.Parameters, big.NewInt(count))
	} else {
		g.Parameters = nil
	}
}

// formatted returns the parameters and the bytes as text. It passes copies, since humanize changes its argument.
func (g *Group) formatted() (parameters, bytes string) {
	parameters = "unknown"
	if g.Parameters != nil {
		parameters = humanize.BigComma(new(big.Int).Set(g.Parameters))
	}
	if g.Bytes.IsInt64() { // BigIBytes rounds in another way than the rows do
		return parameters, phrase.Bytes(g.Bytes.Int64())
	}
	return parameters, humanize.BigIBytes(new(big.Int).Set(g.Bytes))
}

// Totals sums tensors, counting those on the same bytes once.
type Totals struct {
	*Group
	TiedNames int // further names for bytes that were counted
}

// Sum returns the totals of the picked tensors.
func Sum(tensors []tensor.Tensor, picked []int, ties model.Ties, weights Weights) *Totals {
	sum := newGroup("")
	counted := make([]bool, len(tensors))
	for _, i := range picked {
		if first, _ := ties.TiedTo(i); !counted[first] {
			counted[first] = true
			sum.add(&tensors[i], weights)
		}
	}
	return &Totals{Group: sum, TiedNames: len(picked) - sum.Tensors}
}

// String returns the totals as a line for people.
func (t *Totals) String() string {
	line := phrase.Tensors(t.Tensors)
	if t.TiedNames > 0 {
		line += " (and " + phrase.Count(t.TiedNames, "tied name", "tied names") + ")"
	}
	parameters, bytes := t.formatted()
	switch {
	case t.Parameters == nil:
		return line + ", an unknown number of parameters, " + bytes
	case parameters == "1":
		return line + ", 1 parameter, " + bytes
	}
	return line + ", " + parameters + " parameters, " + bytes
}

// Groups sums the picked tensors by the first depth segments of their names, in natural
// order. Tied tensors count once: under the name that they are tied to, if that is picked.
func Groups(tensors []tensor.Tensor, picked []int, ties model.Ties, weights Weights, depth int) []*Group {
	counted := make([]bool, len(tensors))
	for _, i := range picked {
		counted[i] = true
	}
	byPrefix := map[string]*Group{}
	for _, i := range picked {
		prefix := names.FirstSegments(tensors[i].Name, depth)
		group := byPrefix[prefix]
		if group == nil {
			group = newGroup(prefix)
			byPrefix[prefix] = group
		}
		if first, tied := ties.TiedTo(i); tied {
			if counted[first] {
				continue
			}
			counted[first] = true
		}
		group.add(&tensors[i], weights)
	}
	groups := slices.AppendSeq([]*Group{}, maps.Values(byPrefix))
	slices.SortFunc(groups, func(a, b *Group) int { return names.Compare(a.Prefix, b.Prefix) })
	return groups
}

// PrintGroups writes groups as a table, with each one's share of totals.
func PrintGroups(w io.Writer, groups []*Group, totals *Totals) error {
	table := term.Table{{Title: "PREFIX"}}
	table = append(table, term.RightAligned("TENSORS", "PARAMETERS", "SHARE", "SIZE", "SHARE")...)
	table.FitAll(len(groups), func(i int) []string { return groups[i].cells(totals) })
	out := bufio.NewWriter(w)
	fmt.Fprintln(out, table.Row(table.Titles()))
	for _, group := range groups {
		fmt.Fprintln(out, table.Row(group.cells(totals)))
	}
	fmt.Fprintf(out, "\n%s\n", totals)
	return out.Flush()
}

func (g *Group) cells(totals *Totals) []string {
	count := humanize.Comma(int64(g.Tensors))
	if g.Tensors == 0 {
		count = "tied"
	}
	parameters, bytes := g.formatted()
	return []string{
		cmp.Or(term.Safe(g.Prefix), `""`), count,
		parameters, share(g.Parameters, totals.Parameters), bytes, share(g.Bytes, totals.Bytes),
	}
}

func share(part, whole *big.Int) string {
	if part == nil || whole == nil || whole.Sign() == 0 {
		return "-"
	}
	ratio, _ := new(big.Rat).SetFrac(part, whole).Float64()
	return fmt.Sprintf("%.1f%%", 100*ratio)
}
