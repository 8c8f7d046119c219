// Package diff compares two models by their tensors' names, shapes, types and values, and by their metadata.
package diff

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// Options says what counts as equal, and what to report.
type Options struct {
	Tolerance
	Metadata bool      // compare it too
	Depth    int       // if not 0, sum by this many segments of the names
	Top      int       // if not 0, print only this many of the worst
	Chart    bool      // [Report.Chart] will be called
	Progress io.Writer // gets a bar if it is a terminal
}

// Tolerance is that of numpy's isclose: |a-b| <= Absolute + Relative*|b|.
type Tolerance struct{ Absolute, Relative float64 }

// Pair is a tensor of each model, under the name that B gives it.
type Pair names.Pair

// Change measures how the values of a tensor, or of a group of them, differ. A measure that is undefined is NaN.
type Change struct {
	Name                                      string
	Tensors                                   int
	TypesA, TypesB                            []tensor.DType // of the tensors that differ
	Changed                                   int64
	NonFinite                                 int64 // of those, the ones that are NaN or infinite on either side, and stay out of the measures
	Share, MaxAbsError, RelativeError, Cosine float64
	InBytes                                   bool // a tensor has no values, so bytes were counted
}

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

	top      int
	scheme   string     // of a model that shows its codes
	measured []measured // only for sums
}

// Equal reports whether everything was compared and nothing differs.
func (r *Report) Equal() bool {
	return len(r.Added)+len(r.Removed)+len(r.Reshaped)+len(r.Retyped)+len(r.Changed)+len(r.Failures)+r.Metadata.count() == 0
}

// Run compares a with b.
func Run(ctx context.Context, a, b *model.Model, options Options) *Report {
	report := &Report{top: options.Top, scheme: cmp.Or(a.Facts().Scheme, b.Facts().Scheme)}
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

	bar := progress.Start(options.Progress, "comparing", total)
	defer bar.Stop()
	results, needsSums := make([]sum, len(alike)), options.Depth > 0 || options.Chart
	errs := scan.New(ctx, a.Store(), bar.Add).Each(len(alike), func(s *scan.Scanner, i int) (err error) {
		p := alike[i]
		defer bar.Add(p.A.Size())
		packed := a.Facts().Codes[p.A.Name].Packed || b.Facts().Codes[p.B.Name].Packed
		results[i], err = comparer{s, options.Tolerance, needsSums}.compare(p, packed)
		return err
	})
	for i, p := range alike {
		report.record(p, &results[i], errs[i])
		if needsSums && errs[i] == nil {
			report.measured = append(report.measured, measured{p.B.Name, results[i]})
		}
	}
	slices.SortStableFunc(report.Changed, worstFirst)
	if options.Depth > 0 {
		report.Groups = groups(report.measured, options.Depth)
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

func worstFirst(x, y Change) int {
	// Negated rather than swapped, so that NaN stays first.
	return cmp.Or(cmp.Compare(min(y.NonFinite, 1), min(x.NonFinite, 1)), cmp.Compare(-x.RelativeError, -y.RelativeError), names.Compare(x.Name, y.Name))
}
