// Package hfnames undoes llama.cpp's converter: it gives a GGUF's tensors the names, shapes, row order
// and values of the Hugging Face original, and the loader's folder a config.json that goes with them.
//
// An architecture is a row in [architectures]. A tensor that its row does not know refuses the model.
// A setting that cannot be recovered fails config.json alone.
package hfnames

import (
	"context"
	"fmt"

	"tensorfs/internal/model"
	"tensorfs/internal/transform"
	"tensorfs/internal/transform/quant"
)

// Restore is the step of --hf-names. It leaves a model of another format as it is.
func Restore(ctx context.Context, m *model.Model) (*model.Model, error) {
	if !m.IsGGUF() {
		return m, nil
	}
	m, err := quant.ApplyFactors(m, "--hf-names")
	if err != nil {
		return nil, err
	}
	e := transform.NewEdit(m)
	if source := m.Facts().GGUF; source != nil {
		e.Facts.GGUF = &model.GGUF{Describe: source.Describe, HasHFNames: true}
	}
	g, err := recognise(m)
	if err == nil {
		err = g.restoreTensors(e)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: --hf-names: %w", m.Source(), err)
	}
	restored, err := e.Model()
	if err != nil {
		return nil, err
	}
	return restored.Derive(model.Change{Put: []model.SideFile{g.configFile(ctx, restored)}}), ctx.Err()
}
