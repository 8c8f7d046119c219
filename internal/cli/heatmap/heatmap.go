// Package heatmap draws PNGs: of a tensor, in which a single outlier, NaN or Inf
// stays visible however large the tensor is, and of a [Chart] of errors.
package heatmap

import (
	"fmt"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/scan"
	"tensorfs/internal/array/values"
)

// Write draws t at path. It reads t once, which counts as t.Size() of progress.
func Write(path string, s *scan.Scanner, t *tensor.Tensor) error {
	reals := array.Cast(values.Pairs(values.Of(t)), tensor.Float64)
	in, err := s.Open(reals.WithErr(values.CheckScan(reals)))
	if err != nil {
		return fmt.Errorf("cannot draw %q: %w", t.Name, err)
	}
	defer in.Close()
	g := newGrid(t)
	_, err = scan.Stripes(s, in, t.Size(), func(chunks scan.Chunks[float64]) (none struct{}) {
		band := make([]cell, g.columns.cells)
		for first, chunk := range chunks {
			g.add(chunk[0], first, band)
		}
		return none
	})
	if err != nil {
		return err
	}
	return picture(t, g).save(path)
}
