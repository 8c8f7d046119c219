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
)

// Group sums the tensors whose names start with the same segments.
// The shapes of sparse tensors cost no bytes, so their sum can pass 64 bits.
type Group struct {
	Prefix     string   `json:"prefix"`
	Tensors    int      `json:"tensors"`
	Parameters *big.Int `json:"parameters"`
	Bytes      *big.Int `json:"bytes"`
}

func newGroup(prefix string) *Group {
	return &Group{Prefix: prefix, Parameters: new(big.Int), Bytes: new(big.Int)}
}

func (g *Group) add(t *tensor.Tensor) {
	elements, _ := t.Shape.Elements()
	g.Tensors++
	g.Parameters.Add(g.Parameters, big.NewInt(elements))
	g.Bytes.Add(g.Bytes, big.NewInt(t.Size()))
}

// sums spells the parameters and the bytes, from copies, as humanize divides its argument in place.
func (g *Group) sums() (parameters, bytes string) {
	return humanize.BigComma(new(big.Int).Set(g.Parameters)), humanize.BigIBytes(new(big.Int).Set(g.Bytes))
}

// Totals sums tensors, counting those on the same bytes once.
type Totals struct {
	*Group
	TiedNames int // further names for bytes that were counted
}

// Sum returns the totals of the picked tensors.
func Sum(tensors []tensor.Tensor, picked []int, ties model.Ties) *Totals {
	sum, counted := newGroup(""), make([]bool, len(tensors))
	for _, i := range picked {
		if first, _ := ties.TiedTo(i); !counted[first] {
			counted[first] = true
			sum.add(&tensors[i])
		}
	}
	return &Totals{sum, len(picked) - sum.Tensors}
}

// String returns the totals as a line for people.
func (t *Totals) String() string {
	line := term.Count(t.Tensors, "tensor", "tensors")
	if t.TiedNames > 0 {
		line += " (and " + term.Count(t.TiedNames, "tied name", "tied names") + ")"
	}
	parameters, bytes := t.sums()
	if parameters == "1" {
		return line + ", 1 parameter, " + bytes
	}
	return line + ", " + parameters + " parameters, " + bytes
}

// Groups sums the picked tensors by the first depth segments of their names, in natural
// order. Tied tensors count once: under the name that they are tied to, if that is picked.
func Groups(tensors []tensor.Tensor, picked []int, ties model.Ties, depth int) []*Group {
	counted := make([]bool, len(tensors))
	for _, i := range picked {
		counted[i] = true
	}
	byPrefix := map[string]*Group{}
	for _, i := range picked {
		prefix := firstSegments(tensors[i].Name, depth)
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
		group.add(&tensors[i])
	}
	groups := slices.AppendSeq([]*Group{}, maps.Values(byPrefix))
	slices.SortFunc(groups, func(a, b *Group) int { return names.Compare(a.Prefix, b.Prefix) })
	return groups
}

// firstSegments passes over a separator that starts the name, as in "/encoder/w".
func firstSegments(name string, depth int) string {
	for i := 1; i < len(name); i++ {
		if name[i] == '.' || name[i] == '/' {
			if depth--; depth == 0 {
				return name[:i]
			}
		}
	}
	return name
}

// PrintGroups writes groups as a table, with each one's share of totals.
func PrintGroups(w io.Writer, groups []*Group, totals *Totals) error {
	table := term.Table{
		{Title: "PREFIX"}, {Title: "TENSORS", Right: true},
		{Title: "PARAMETERS", Right: true}, {Title: "SHARE", Right: true},
		{Title: "SIZE", Right: true}, {Title: "SHARE", Right: true},
	}
	table.Fit(table.Titles())
	for _, group := range groups {
		table.Fit(group.cells(totals))
	}
	out := bufio.NewWriter(w)
	line := func(text string) { _, _ = out.WriteString(text + "\n") } // Flush reports the error
	line(table.Row(table.Titles()))
	for _, group := range groups {
		line(table.Row(group.cells(totals)))
	}
	line("\n" + totals.String())
	return out.Flush()
}

func (g *Group) cells(totals *Totals) []string {
	count := humanize.Comma(int64(g.Tensors))
	if g.Tensors == 0 {
		count = "tied"
	}
	parameters, bytes := g.sums()
	return []string{
		cmp.Or(term.Safe(g.Prefix), `""`), count,
		parameters, share(g.Parameters, totals.Parameters), bytes, share(g.Bytes, totals.Bytes),
	}
}

func share(part, whole *big.Int) string {
	if whole.Sign() == 0 {
		return "-"
	}
	ratio, _ := new(big.Rat).SetFrac(part, whole).Float64()
	return fmt.Sprintf("%.1f%%", 100*ratio)
}
