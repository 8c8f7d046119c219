// Package diff compares two models by their tensors' names, shapes, types and values, and by their metadata.
package diff

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/progress"
)

// Options says what counts as equal, and what to report.
type Options struct {
	Tolerance
	Metadata bool // compare it too
	Depth    int  // if not 0, sum by this many segments of the names
	// KeepSums measures equal tensors too, and keeps each tensor's measures for [SumBy].
	KeepSums bool
	Progress progress.Func
}

// Tolerance is that of numpy's isclose: |a-b| <= Absolute + Relative*|b|.
type Tolerance struct{ Absolute, Relative float64 }

// Pair is a tensor of each model, under the name that B gives it.
type Pair names.Pair

// Change measures how the values of a tensor, or of a group of them, differ. A measure that is undefined is NaN.
type Change struct {
	Name           string
	Tensors        int
	TypesA, TypesB []tensor.DType // of the tensors that differ
	Changed        int64          // the number of values that differ
	// NonFinite counts the changed values that are NaN or infinite on either side. They stay out of the measures.
	NonFinite int64
	InBytes   bool // a tensor has no values, so bytes were counted

	Share, MaxAbsError, RelativeError, Cosine float64
}

// Differs is true also for tensors of no bytes whose parts do not line up.
func (c Change) Differs() bool { return c.Changed > 0 || c.InBytes }

// Report is the result of a comparison.
type Report struct {
	Added, Removed    []string
	Reshaped, Retyped []Pair
	Changed           []Change // worst first
	Groups            []Change // worst first; nil without a depth
	Same              int
	Failures          []error     // one for each pair that could not be compared
	Failed            []string    // their names
	Skipped           []string    // strings and objects on both sides, which have no bytes to compare
	Metadata          *Metadata   // nil unless it was compared
	Notes             model.Notes // about the names that were left over
	Scheme            string      // the quantisation of a model that was compared as codes, or ""

	measured []measured // only with a depth, or with KeepSums
}

// Equal reports whether everything was compared and nothing differs.
func (r *Report) Equal() bool {
	differences := len(r.Added) + len(r.Removed) + len(r.Reshaped) + len(r.Retyped) + len(r.Changed)
	return differences == 0 && len(r.Failures) == 0 && r.Metadata.Count() == 0
}

// Run compares a with b.
func Run(ctx context.Context, a, b *model.Model, options Options) *Report {
	report := &Report{Scheme: cmp.Or(a.Facts().Scheme, b.Facts().Scheme)}
	pairs := report.match(ctx, a, b)
	if options.Metadata {
		report.Metadata = compareMetadata(a.Header().Metadata, b.Header().Metadata)
	}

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

	advance := options.Progress.Counter(total)
	results := make([]sum, len(alike))
	needsSums := options.Depth > 0 || options.KeepSums
	errs := scan.New(ctx, a.Store(), advance).Each(len(alike), func(s *scan.Scanner, i int) (err error) {
		p := alike[i]
		defer advance(p.A.Size())
		packed := a.Facts().Codes[p.A.Name].Packed || b.Facts().Codes[p.B.Name].Packed
		c := comparer{Scanner: s, tolerance: options.Tolerance, measuresEqual: needsSums}
		results[i], err = c.compare(p, packed)
		return err
	})
	for i, p := range alike {
		report.record(p, &results[i], errs[i])
		if needsSums && errs[i] == nil {
			report.measured = append(report.measured, measured{name: p.B.Name, sum: results[i]})
		}
	}
	slices.SortStableFunc(report.Changed, WorstFirst)
	if options.Depth > 0 {
		report.Groups = report.groups(options.Depth)
	}
	return report
}

// record files a pair under its outcome, and completes its result.
func (r *Report) record(p Pair, result *sum, err error) {
	result.tensors = 1
	switch {
	case err != nil && values.HoldsNoNumbers(p.A) && values.HoldsNoNumbers(p.B) && p.A.Size()+p.B.Size() == 0:
		r.Skipped = append(r.Skipped, p.B.Name)
	case err != nil:
		r.Failed = append(r.Failed, p.B.Name)
		r.Failures = append(r.Failures, fmt.Errorf("tensor %q: %w", p.B.Name, err))
	case result.differs():
		result.typesA, result.typesB = []tensor.DType{p.A.DType}, []tensor.DType{p.B.DType}
		r.Changed = append(r.Changed, result.change(p.B.Name))
	case !p.retyped():
		r.Same++
	}
}

func (p Pair) retyped() bool { return p.A.DType != p.B.DType }

// WorstFirst orders changes: those with a NaN or an infinity come first, and then the larger relative errors.
func WorstFirst(x, y Change) int {
	return cmp.Or(
		cmp.Compare(min(y.NonFinite, 1), min(x.NonFinite, 1)),
		cmp.Compare(-x.RelativeError, -y.RelativeError), // negated rather than swapped, so that NaN stays first
		names.Compare(x.Name, y.Name))
}
