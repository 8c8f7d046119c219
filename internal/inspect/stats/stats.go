// Package stats sums up the values of tensors. Work is split by a tensor's size
// alone and merged in order, so the results are the same on any number of cores.
package stats

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/progress"
)

const bins = 8

// Row sums up one tensor. Min, Max, Mean, Std and Histogram cover its finite
// values, and are nil if it has none.
type Row struct {
	Name           string       `json:"name"`
	DType          string       `json:"dtype"`
	Shape          []int64      `json:"shape"`
	Numel          int64        `json:"numel"`
	Min            any          `json:"min"` // float64, int64 or uint64, like Max
	Max            any          `json:"max"`
	Mean           *float64     `json:"mean"`
	Std            *float64     `json:"std"`
	Zeros          int64        `json:"zeros"`
	NaN            int64        `json:"nan"`
	Inf            int64        `json:"inf"`
	FirstNonFinite []int64      `json:"first_nonfinite"`
	Histogram      *[bins]int64 `json:"histogram"` // equal steps from Min to Max
	// Packed codes are no values, so their row has only a name, a type and a shape.
	Packed bool `json:"packed,omitzero"`
}

// Report is what Run found. Its errors name their tensors.
type Report struct {
	Rows       []Row   `json:"tensors"`
	NotNumbers []error `json:"-"` // strings and objects
	Unreadable []error `json:"-"`
	// The names of the tensors in NotNumbers and in Unreadable.
	Skipped []string `json:"skipped"`
	Failed  []string `json:"failed"`
}

// NonFinite returns the rows of the tensors that hold a NaN or an infinity.
func (r *Report) NonFinite() (rows []Row) {
	for _, row := range r.Rows {
		if row.NaN+row.Inf > 0 {
			rows = append(rows, row)
		}
	}
	return rows
}

// Run sums up those tensors of m, in their order.
func Run(ctx context.Context, m *model.Model, tensors []*tensor.Tensor, onProgress progress.Func) *Report {
	return run(ctx, m, tensors, onProgress, summarise)
}

// A rowFiller reads a tensor, and puts what it finds in its row.
type rowFiller func(*scan.Scanner, *tensor.Tensor, *Row) error

func run(
	ctx context.Context, m *model.Model, tensors []*tensor.Tensor, onProgress progress.Func, fill rowFiller,
) *Report {
	var subjects []*tensor.Tensor
	var total int64
	for _, t := range tensors {
		subjects = append(subjects, split(t)...)
		total += t.Size()
	}
	facts := m.Facts()
	scanner := scan.New(ctx, m.Store(), onProgress.Counter(total))
	rows := make([]Row, len(subjects))
	errs := scanner.Each(len(subjects), func(s *scan.Scanner, i int) error {
		t := subjects[i]
		numel, _ := t.Shape.Elements()
		rows[i] = Row{Name: t.Name, DType: t.DType.String(), Shape: append([]int64{}, t.Shape...), Numel: numel}
		rows[i].Packed = facts.Codes[t.Name].Packed
		if rows[i].Packed {
			return summarise(s, Subject(t, facts), new(Row)) // only to find damage
		}
		return fill(s, t, &rows[i])
	})
	report := &Report{Rows: rows[:0], Skipped: []string{}, Failed: []string{}}
	for i, t := range subjects {
		switch err := errs[i]; {
		case err == nil:
			report.Rows = append(report.Rows, rows[i])
		case values.HoldsNoNumbers(t): // err may only say why the scan ended early
			report.Skipped = append(report.Skipped, t.Name)
			reason := cmp.Or(values.Check(t), err)
			report.NotNumbers = append(report.NotNumbers, fmt.Errorf("skipped %q: %w", t.Name, reason))
		default:
			report.Failed = append(report.Failed, t.Name)
			report.Unreadable = append(report.Unreadable, fmt.Errorf("cannot read %q: %w", t.Name, err))
		}
	}
	return report
}

// Subject returns t, or its bytes if it holds packed codes, which can be stored as floats.
func Subject(t *tensor.Tensor, facts *model.Facts) *tensor.Tensor {
	block, _ := t.DType.Block()
	if !facts.Codes[t.Name].Packed || t.Layout != tensor.Dense || len(t.Shape) == 0 || block.Elements != 1 {
		return t
	}
	shape := slices.Clone(t.Shape)
	shape[len(shape)-1] *= block.Bytes
	return new(array.As(array.Of(&t.Parts[0]), tensor.Uint8, shape).Dense(t.Name + " (the bytes of its packed codes)"))
}

// split returns t, or its parts as tensors if its layout gives it no values.
func split(t *tensor.Tensor) []*tensor.Tensor {
	if t.Layout == tensor.Dense || len(t.Parts) == 0 || !errors.Is(values.Check(t), tensor.ErrUnsupported) {
		return []*tensor.Tensor{t}
	}
	parts := make([]*tensor.Tensor, len(t.Parts))
	for i, part := range t.Parts {
		parts[i] = new(values.Dense(t.Name+"/"+part.Name, &t.Parts[i]))
	}
	return parts
}

func coordinates(shape tensor.Shape, index int64) []int64 {
	at := make([]int64, len(shape))
	for axis, size := range slices.Backward(shape) {
		at[axis] = index % size
		index /= size
	}
	return at
}
