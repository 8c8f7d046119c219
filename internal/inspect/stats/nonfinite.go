package stats

import (
	"cmp"
	"context"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/progress"
)

// FindNonFinite is [Run] with rows only for the tensors that hold a NaN or an infinity.
// It is quicker, since it need not sum up the others.
func FindNonFinite(ctx context.Context, m *model.Model, tensors []*tensor.Tensor, onProgress progress.Func) *Report {
	report := run(ctx, m, tensors, onProgress, func(s *scan.Scanner, t *tensor.Tensor, row *Row) error {
		if isFinite, err := isSurelyFinite(s, t); isFinite || err != nil {
			return err
		}
		return summarise(s, t, row)
	})
	report.Rows = report.NonFinite()
	return report
}

// isSurelyFinite tests the bits of a dense tensor of floats. It reports false for any other tensor.
func isSurelyFinite(s *scan.Scanner, t *tensor.Tensor) (bool, error) {
	hasNonFinite := numeric.HasNonFinite(t.DType)
	if t.Layout != tensor.Dense || hasNonFinite == nil {
		return false, nil
	}
	floats := values.Of(t)
	if err := cmp.Or(values.Check(t), values.CheckScan(floats)); err != nil {
		return false, err
	}
	in, err := s.Open(floats)
	if err != nil {
		return false, err
	}
	defer in.Close()
	found, err := scan.Stripes(s, in, t.Size(), func(chunks scan.Chunks[byte]) bool {
		for _, chunk := range chunks {
			if hasNonFinite(chunk[0]) {
				return true
			}
		}
		return false
	})
	return !slices.Contains(found, true), err
}
