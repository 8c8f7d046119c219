package show

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/cli/exit"
)

// Range is a flag that picks positions on one axis. Unset, it picks all.
type Range struct {
	text   string
	bounds []*int64 // one position, or both ends of a range; nil is an open end
}

// Type names the flag's value in the help.
func (*Range) Type() string { return "A:B" }

func (r *Range) String() string { return r.text }

// Set takes A:B, A:, :B or A.
func (r *Range) Set(text string) error {
	*r = Range{text: text}
	for _, word := range strings.SplitN(text, ":", 2) {
		if word == "" && text != "" {
			r.bounds = append(r.bounds, nil)
			continue
		}
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil {
			return errors.New("give a range such as 100:111, 100:, :10 or -1")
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

// isSingle reports whether the range is one position, which drops its axis.
func (r *Range) isSingle() bool { return len(r.bounds) == 1 }

// within returns the range's ends on an axis of that length.
func (r *Range) within(length int64) (from, to int64, isInside bool) {
	ends := [2]int64{0, length}
	for i, bound := range r.bounds {
		if bound != nil {
			ends[i] = *bound
			if *bound < 0 {
				ends[i] += length
			}
		}
	}
	from, to = ends[0], ends[1]
	if r.isSingle() {
		to = from + 1
	}
	return from, to, 0 <= from && from <= to && to <= length
}

func (r *Range) rowsOf(whole tensor.Shape) (span, error) {
	total, ok := whole.Elements()
	switch {
	case !ok:
		return span{}, exit.Usage.Errorf("the shape %v has too many elements to count", whole)
	case r.bounds == nil:
		return span{end: total, shape: whole}, nil
	case len(whole) == 0:
		return span{}, exit.Usage.Errorf("a scalar has no rows")
	}
	from, to, isInside := r.within(whole[0])
	if !isInside {
		return span{}, exit.Usage.Errorf("--rows %s is out of range for the shape %v", r.text, whole)
	}
	shape := slices.Clone(whole)
	shape[0] = to - from
	if r.isSingle() {
		shape = shape[1:]
	}
	perRow := total / max(whole[0], 1)
	return span{first: from * perRow, end: to * perRow, shape: shape}, nil
}
