package transform

import (
	"context"
	"maps"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// ByComponent runs a transform on each component of a pipeline as a model of its own, with its own config.json,
// and on any other model as it is. It must be the first to change the tensors, and f must open nothing.
func ByComponent(f Func) Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		if m.Components() == nil {
			return f(ctx, m)
		}
		e := NewEdit(m)
		var schemes []string
		for _, name := range m.Components() {
			component, err := f(ctx, m.Component(name))
			if err != nil {
				return nil, err
			}
			e.addComponent(name+"/", component)
			if scheme := component.Facts().Scheme; scheme != "" {
				schemes = AppendMissing(schemes, scheme)
			}
		}
		e.Facts.Scheme = strings.Join(schemes, ",")
		return e.Model()
	}
}

func (e *Edit) addComponent(prefix string, component *model.Model) {
	for _, t := range component.Header().Tensors {
		t.Name = prefix + t.Name
		e.Header.Tensors = append(e.Header.Tensors, t)
	}
	// The transform may have removed keys, such as one that declares a quantisation.
	e.Header.Metadata = maps.Clone(e.Header.Metadata)
	maps.DeleteFunc(e.Header.Metadata, func(key string, _ any) bool {
		own, isOwn := strings.CutPrefix(key, prefix)
		_, isKept := component.Header().Metadata[own]
		return isOwn && !isKept
	})
	facts := component.Facts()
	for name, from := range facts.From {
		for _, stored := range from {
			e.Facts.From[prefix+name] = append(e.Facts.From[prefix+name], prefix+stored)
		}
	}
	for name, code := range facts.Codes {
		code.Scheme = facts.Scheme
		if code.Weight != "" {
			code.Weight = prefix + code.Weight
		}
		e.Facts.Codes[prefix+name] = code
	}
	for _, file := range component.Put() {
		file.Path = prefix + file.Path
		e.Put = append(e.Put, file)
	}
	e.Facts.Incomplete = e.Facts.Incomplete || facts.Incomplete
	e.Notes = append(e.Notes, component.Notes()...)
}

// RefusePipeline returns a transform that fails for a pipeline, on behalf of a flag that applies to a single model.
func RefusePipeline(flag string) Func {
	return func(_ context.Context, m *model.Model) (*model.Model, error) {
		if m.Components() != nil {
			return nil, fault.Misuse("%s: %s is for one model, and this is a pipeline; "+
				"give the folder of a component: %s", m.Source(), flag, names.Some(m.Components()))
		}
		return m, nil
	}
}
