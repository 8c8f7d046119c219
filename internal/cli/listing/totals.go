package listing

import (
	"math/big"

	"github.com/dustin/go-humanize"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
)

// Ties tells, for the tensor at an index, the first one on the same bytes.
type Ties interface {
	TiedTo(i int) (first int, tied bool)
}

// Totals sums tensors, counting those on the same bytes once.
type Totals struct {
	Tensors   int
	TiedNames int // further names for bytes that were counted
	// The shapes of sparse tensors cost no bytes, so their sum can pass 64 bits.
	Parameters, Bytes big.Int
}

// Sum returns the totals of the picked tensors.
func Sum(tensors []tensor.Tensor, picked []int, ties Ties) *Totals {
	var totals Totals
	var n big.Int
	counted := make([]bool, len(tensors))
	for _, i := range picked {
		owner := i
		if first, tied := ties.TiedTo(i); tied {
			owner = first
		}
		if counted[owner] {
			totals.TiedNames++
			continue
		}
		counted[owner] = true
		elements, _ := tensors[i].Shape.Elements()
		totals.Tensors++
		totals.Parameters.Add(&totals.Parameters, n.SetInt64(elements))
		totals.Bytes.Add(&totals.Bytes, n.SetInt64(tensors[i].Size()))
	}
	return &totals
}

// String returns the totals as a line for people.
func (t *Totals) String() string {
	line := term.Count(t.Tensors, "tensor", "tensors")
	if t.TiedNames > 0 {
		line += " (and " + term.Count(t.TiedNames, "tied name", "tied names") + ")"
	}
	// humanize divides its argument in place.
	parameters := humanize.BigComma(new(big.Int).Set(&t.Parameters)) + " parameters"
	if t.Parameters.IsInt64() {
		parameters = term.Count(t.Parameters.Int64(), "parameter", "parameters")
	}
	return line + ", " + parameters + ", " + humanize.BigIBytes(new(big.Int).Set(&t.Bytes))
}
