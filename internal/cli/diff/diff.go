// Package diff compares two models by their tensors' names, shapes, types and values.
package diff

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/names"
)

// Options says what counts as equal.
type Options struct {
	Tolerance
	Renames  names.Renames
	Progress io.Writer // gets a bar if it is a terminal
}

// Tolerance is that of numpy's isclose: |a-b| <= Absolute + Relative*|b|.
type Tolerance struct{ Absolute, Relative float64 }

// Pair is a tensor of each model, under the name that B gives it.
type Pair names.Pair

// Change measures how the values of a tensor differ. A measure that is undefined is NaN.
type Change struct {
	Name                                      string
	Changed                                   int64
	NonFinite                                 int64 // of those, the ones that are NaN or infinite on either side, and stay out of the measures
	Share, MaxAbsError, RelativeError, Cosine float64
	InBytes                                   bool // the tensor has no values, so bytes were counted
}

// Report is the result of a comparison.
type Report struct {
	Added, Removed    []string
	Reshaped, Retyped []Pair
	Changed           []Change // worst first
	Same              int
	Failures          []error  // one for each pair that could not be compared
	Failed            []string // their names
	Skipped           []string // strings and objects on both sides, which have no bytes to compare
	Hint              string   // a value for --rename that would match more names
}

// Equal reports whether everything was compared and nothing differs.
func (r *Report) Equal() bool {
	return len(r.Added)+len(r.Removed)+len(r.Reshaped)+len(r.Retyped)+len(r.Changed)+len(r.Failures) == 0
}

// Run compares a with b. store opens the tensors of both.
func Run(ctx context.Context, store *array.Store, a, b *tensor.Model, options Options) *Report {
	report := &Report{}
	var pairs []names.Pair
	pairs, report.Removed, report.Added = names.Match(a.Tensors, b.Tensors, options.Renames)
	report.Hint = names.SuggestRename(report.Removed, report.Added, len(pairs))

	var alike []Pair
	var total int64
	for _, matched := range pairs {
		p := Pair(matched)
		if p.retyped() {
			report.Retyped = append(report.Retyped, p)
		}
		if slices.Equal(p.A.Shape, p.B.Shape) {
			alike = append(alike, p)
			total += p.A.Size()
		} else {
			report.Reshaped = append(report.Reshaped, p)
		}
	}

	bar := progress.Start(options.Progress, "comparing", total)
	defer bar.Stop()
	changes := make([]*Change, len(alike))
	errs := scan.New(ctx, store, bar.Add).Each(len(alike), func(s *scan.Scanner, i int) (err error) {
		defer bar.Add(alike[i].A.Size())
		changes[i], err = comparer{s, options.Tolerance}.compare(alike[i])
		return err
	})
	for i, p := range alike {
		switch {
		case errs[i] != nil && values.HoldsNoNumbers(p.A) && values.HoldsNoNumbers(p.B) && p.A.Size()+p.B.Size() == 0:
			report.Skipped = append(report.Skipped, p.B.Name)
		case errs[i] != nil:
			report.Failed = append(report.Failed, p.B.Name)
			report.Failures = append(report.Failures, fmt.Errorf("tensor %q: %w", p.B.Name, errs[i]))
		case changes[i] != nil:
			changes[i].Name = p.B.Name
			report.Changed = append(report.Changed, *changes[i])
		case !p.retyped():
			report.Same++
		}
	}
	slices.SortStableFunc(report.Changed, worstFirst)
	return report
}

func (p Pair) retyped() bool { return p.A.DType != p.B.DType }

func worstFirst(x, y Change) int {
	// Negated rather than swapped, so that NaN stays first.
	return cmp.Or(cmp.Compare(min(y.NonFinite, 1), min(x.NonFinite, 1)), cmp.Compare(-x.RelativeError, -y.RelativeError), names.Compare(x.Name, y.Name))
}
