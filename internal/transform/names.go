package transform

import (
	"context"
	"slices"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// Select keeps the tensors that match one of the globs, or all if there are none. It fails as [names.Select] does.
func Select(globs []string) Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		if len(globs) == 0 {
			return m, nil
		}
		if _, err := names.Select(m.Header().Tensors, globs); err != nil {
			return nil, err
		}
		return Filter(globs, nil, Matches{})(ctx, m)
	}
}

// Matches holds the globs and renames that have matched a tensor. One that serves several models need match in only
// one.
type Matches map[string]bool

// Filter keeps the tensors that match one of only, or all if it is empty, and then leaves out those that match one of
// drop.
func Filter(only, drop []string, matched Matches) Func {
	return func(_ context.Context, m *model.Model) (*model.Model, error) {
		tensors := m.Header().Tensors
		isKept := slices.Repeat([]bool{len(only) == 0}, len(tensors))
		for i, glob := range slices.Concat(only, drop) {
			picked, _ := names.Select(tensors, []string{glob})
			for _, position := range picked {
				isKept[position] = i < len(only)
				matched[glob] = true
			}
		}
		e := NewEdit(m)
		for i := range tensors {
			if isKept[i] {
				e.Keep(&tensors[i])
			}
		}
		return e.Model()
	}
}

// Rename rewrites the tensors' names. Unless it is lenient, it refuses to give two of them one name.
func Rename(renames names.Renames, matched Matches, isLenient bool) Func {
	return func(_ context.Context, m *model.Model) (*model.Model, error) {
		for _, r := range renames {
			if err := r.Check(); err != nil && !isLenient {
				return nil, fault.Misuse("--rename %s: %w", names.ShellWord(r.Text), err)
			}
		}
		e := NewEdit(m)
		before := map[string]string{} // the old names, by the new ones
		for i := range m.Header().Tensors {
			t := &m.Header().Tensors[i]
			name := t.Name
			for j, r := range renames {
				if r.Matches(name) {
					name = renames[j : j+1].Apply(name)
					matched[r.Text] = true
				}
			}
			if other, isTaken := before[name]; isTaken && other != t.Name && !isLenient {
				return nil, fault.Misuse("%s: --rename gives two tensors the name %.200q: %.200q and %.200q",
					m.Source(), name, other, t.Name)
			}
			before[name] = t.Name
			e.Rename(t, name)
		}
		for name, code := range e.Facts.Codes {
			code.Weight = renames.Apply(code.Weight)
			e.Facts.Codes[name] = code
		}
		return m.Derive(e.Change), nil
	}
}
