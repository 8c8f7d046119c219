package show

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
)

// Rows is a flag that picks rows of the first axis. Unset, it picks the whole tensor.
type Rows struct {
	text   string
	bounds []*int64 // one row, or both ends of a range; nil is an open end
}

// Type names the flag's value in the help.
func (*Rows) Type() string { return "A:B" }

func (r *Rows) String() string { return r.text }

// Set takes A:B, A:, :B or A.
func (r *Rows) Set(text string) error {
	*r = Rows{text: text}
	for _, word := range strings.SplitN(text, ":", 2) {
		if word == "" && text != "" {
			r.bounds = append(r.bounds, nil)
			continue
		}
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return errors.New("give rows such as 100:111, 100:, :10 or -1")
		}
		r.bounds = append(r.bounds, &n)
	}
	return nil
}

// A span is a run of a tensor's elements, and the shape that they have.
type span struct {
	first, end int64
	shape      tensor.Shape
}

func (r *Rows) of(t *tensor.Tensor) (span, error) {
	total, ok := t.Shape.Elements()
	switch {
	case !ok:
		return span{}, usagef("the shape %v has too many elements to count", t.Shape)
	case r.bounds == nil:
		return span{0, total, t.Shape}, nil
	case len(t.Shape) == 0:
		return span{}, usagef("a scalar has no rows")
	}
	rows := t.Shape[0]
	ends := [2]int64{0, rows}
	for i, bound := range r.bounds {
		if bound != nil {
			if ends[i] = *bound; *bound < 0 {
				ends[i] += rows
			}
		}
	}
	from, to := ends[0], ends[1]
	shape := slices.Clone(t.Shape)
	shape[0] = to - from
	if len(r.bounds) == 1 {
		to, shape = from+1, shape[1:]
	}
	if from < 0 || from > to || to > rows {
		return span{}, usagef("--rows %s is out of range for the shape %v", r.text, t.Shape)
	}
	perRow := total / max(rows, 1)
	return span{from * perRow, to * perRow, shape}, nil
}
