// Package heatmap draws a tensor as a PNG in which a single outlier, NaN or Inf
// stays visible, however large the tensor is.
package heatmap

import (
	"bytes"
	"fmt"
	"image/png"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/cli/progress"
	"tensorfs/internal/content"
	"tensorfs/internal/write/atomicfile"
)

// Write draws t at path. It reads t once, and adds t.Size() to bar as it goes.
func Write(path string, store *content.Store, t *tensor.Tensor, bar *progress.Bar) error {
	if err := values.CheckScan(t); err != nil {
		return fmt.Errorf("cannot draw %q: %w", t.Name, err)
	}
	reader, err := values.OpenFloat64(store, values.Pairs(t))
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	g := newGrid(t)
	if err := g.fill(reader, t.Size(), bar); err != nil {
		return err
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture(t, g)); err != nil {
		return err
	}
	return atomicfile.Write(path, &file)
}
