package diff

import (
	"encoding/json"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/term"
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

func (c Change) figures() jsonFigures {
	number := func(x float64) json.RawMessage { return jsontext.Append(nil, x) }
	return jsonFigures{c.Changed, c.NonFinite, number(c.Share), number(c.MaxAbsError), number(c.RelativeError), number(c.Cosine)}
}

// PrintJSON writes the report for programs.
func (r *Report) PrintJSON(w io.Writer) error {
	var groups []jsonGroup
	if r.Groups != nil {
		groups = mapped(top(r.Groups, r.top), func(c Change) jsonGroup { return jsonGroup{c.Name, c.Tensors, c.figures()} })
	}
	name := func(p Pair) string { return p.B.Name }
	return term.PrintJSON(w, struct {
		Equal    bool         `json:"equal"`
		Added    []string     `json:"added"`
		Removed  []string     `json:"removed"`
		Reshaped []string     `json:"reshaped"`
		Retyped  []string     `json:"retyped"`
		Changed  []jsonChange `json:"changed"`
		Same     int          `json:"same"`
		Skipped  []string     `json:"skipped"`
		Failed   []string     `json:"failed"`
		Groups   []jsonGroup  `json:"groups,omitzero"`
		Metadata *Metadata    `json:"metadata,omitzero"`
	}{
		r.Equal(), append([]string{}, r.Added...), append([]string{}, r.Removed...), mapped(r.Reshaped, name), mapped(r.Retyped, name),
		mapped(top(r.Changed, r.top), func(c Change) jsonChange { return jsonChange{c.Name, c.figures(), c.TypesA[0], c.TypesB[0]} }),
		r.Same, append([]string{}, r.Skipped...), append([]string{}, r.Failed...), groups, r.Metadata,
	})
}

// mapped never returns nil, which JSON would give as null.
func mapped[T, R any](list []T, f func(T) R) []R {
	results := make([]R, len(list))
	for i, item := range list {
		results[i] = f(item)
	}
	return results
}

// top returns a list's first n items, or all if n is 0.
func top[T any](list []T, n int) []T {
	if n == 0 {
		return list
	}
	return list[:min(n, len(list))]
}
