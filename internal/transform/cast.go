package transform

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/names"
)

// Cast gives floats and GGUF blocks that type, and writes it into config.json. Integers, bools and complex numbers
// stay.
// The model must hold no codes; quant.Mark refuses one that does.
func Cast(dtype tensor.DType) Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		e := NewEdit(m)
		folders := m.Components()
		if folders == nil {
			folders = []string{"."}
		}
		for _, folder := range folders {
			name := path.Join(folder, config.Name)
			settings, err := config.Read(ctx, m, name)
			// A config that an earlier transform has withheld stays withheld.
			if err != nil && !m.IsGGUF() && !errors.Is(err, tensor.ErrUnsupported) {
				return nil, fmt.Errorf("--dtype must know whether the tensors are codes: %w", err)
			}
			if settings != nil {
				settings.SetDType(dtype)
				e.Put = append(e.Put, settings.File(name))
			}
		}
		inParts := 0
		for i := range m.Header().Tensors {
			switch t := &m.Header().Tensors[i]; {
			case t.Layout != tensor.Dense && !values.IsSparse(t):
				e.Keep(t)
				inParts++
			case t.DType == dtype || !values.IsFloat(t.DType) && !values.IsBlocks(t.DType) || t.Err() != nil:
				e.Keep(t)
			case values.IsSparse(t):
				e.Keep(castSparse(t, dtype))
				e.Facts.From[t.Name] = Stored(m, t)
			default:
				e.Compute(t.Name, Exact(t), dtype, t)
			}
		}
		if inParts > 0 {
			e.Notes.Addf("--dtype leaves the tensors that are stored in parts, such as codes and scales, "+
				"as they are (%d); --dequantize makes them dense", inParts)
		}
		return e.Model()
	}
}

func castSparse(t *tensor.Tensor, dtype tensor.DType) *tensor.Tensor {
	cast := *t
	cast.DType = dtype
	cast.Parts = slices.Clone(t.Parts)
	if i := names.Part(t, "values"); i >= 0 {
		cast.Parts[i] = array.Round(array.Of(&t.Parts[i]), dtype).Part()
		cast.Parts[i].Name = t.Parts[i].Name
	}
	return &cast
}
