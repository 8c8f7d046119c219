package report

import (
	"encoding/json"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
	"tensorfs/internal/inspect/diff"
	"tensorfs/internal/write/jsontext"
)

type jsonFigures struct {
	Changed       int64           `json:"changed"`
	NonFinite     int64           `json:"nonfinite"`
	Share         json.RawMessage `json:"share"`
	MaxAbsError   json.RawMessage `json:"max_abs_error"`
	RelativeError json.RawMessage `json:"relative_error"`
	Cosine        json.RawMessage `json:"cosine"`
}

type jsonChange struct {
	Name string `json:"name"`
	jsonFigures
	DTypeA tensor.DType `json:"dtype_a"`
	DTypeB tensor.DType `json:"dtype_b"`
}

type jsonGroup struct {
	Prefix  string `json:"prefix"`
	Tensors int    `json:"tensors"`
	jsonFigures
}

type jsonDiff struct {
	Equal    bool           `json:"equal"`
	Added    []string       `json:"added"`
	Removed  []string       `json:"removed"`
	Reshaped []string       `json:"reshaped"`
	Retyped  []string       `json:"retyped"`
	Changed  []jsonChange   `json:"changed"`
	Same     int            `json:"same"`
	Skipped  []string       `json:"skipped"`
	Failed   []string       `json:"failed"`
	Groups   []jsonGroup    `json:"groups,omitzero"`
	Metadata *diff.Metadata `json:"metadata,omitzero"`
}

func figuresOf(c diff.Change) jsonFigures {
	number := func(x float64) json.RawMessage { return jsontext.Append(nil, x) }
	return jsonFigures{
		Changed:       c.Changed,
		NonFinite:     c.NonFinite,
		Share:         number(c.Share),
		MaxAbsError:   number(c.MaxAbsError),
		RelativeError: number(c.RelativeError),
		Cosine:        number(c.Cosine),
	}
}

// PrintJSON writes the report for programs.
func (d Diff) PrintJSON(w io.Writer) error {
	name := func(p diff.Pair) string { return p.B.Name }
	document := jsonDiff{
		Equal:    d.Equal(),
		Added:    orEmpty(d.Added),
		Removed:  orEmpty(d.Removed),
		Reshaped: mapped(d.Reshaped, name),
		Retyped:  mapped(d.Retyped, name),
		Same:     d.Same,
		Skipped:  orEmpty(d.Skipped),
		Failed:   orEmpty(d.Failed),
		Metadata: d.Metadata,
	}
	document.Changed = mapped(top(d.Changed, d.Top), func(c diff.Change) jsonChange {
		return jsonChange{Name: c.Name, jsonFigures: figuresOf(c), DTypeA: c.TypesA[0], DTypeB: c.TypesB[0]}
	})
	if d.Groups != nil {
		document.Groups = mapped(top(d.Groups, d.Top), func(c diff.Change) jsonGroup {
			return jsonGroup{Prefix: c.Name, Tensors: c.Tensors, jsonFigures: figuresOf(c)}
		})
	}
	return term.PrintJSON(w, document)
}
