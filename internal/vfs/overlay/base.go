package overlay

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"tensorfs/internal/model"
	"tensorfs/internal/vfs/tree"
)

// A Base is a model that overlays are applied to, with its paths.
type Base struct {
	*model.Model
	flat, nested func() *tree.Tree
	sidePaths    func() map[string]bool // of the side files that have bytes of their own
}

// NewBase lays m out only when that is needed.
func NewBase(m *model.Model) *Base {
	layout := func(nest bool) func() *tree.Tree {
		return sync.OnceValue(func() *tree.Tree {
			paths := tree.New(m.Header(), nest)
			paths.Facts = *m.Facts()
			return paths
		})
	}
	sidePaths := sync.OnceValue(func() map[string]bool {
		paths := map[string]bool{}
		for _, file := range m.SideFiles() {
			paths[file.Path] = file.Kind == model.Stored
		}
		return paths
	})
	return &Base{Model: m, flat: layout(false), nested: layout(true), sidePaths: sidePaths}
}

// Tree returns the model's paths, with or without --nest.
func (b *Base) Tree(nest bool) *tree.Tree {
	if nest {
		return b.nested()
	}
	return b.flat()
}

// ApplyLeniently returns the model with edits that are still being made, and the stem of each of its tensors.
// Files that cannot be applied give their tensor an error, so that the rest can be read while they are repaired.
func (b *Base) ApplyLeniently(o *Overlay) (_ *model.Model, stems []string, err error) {
	m, e, err := b.apply(o, true)
	if err != nil {
		return nil, nil, err
	}
	var kept []int
	for index := range e.tensors {
		if !e.removed[index] {
			kept = append(kept, index)
		}
	}
	// The model has sorted its tensors in the same way.
	slices.SortStableFunc(kept, func(x, y int) int { return strings.Compare(e.tensors[x].Name, e.tensors[y].Name) })
	stems = make([]string, len(kept))
	for i, index := range kept {
		stems[i] = e.edited[target{index: index}]
		if stems[i] == "" {
			stems[i] = e.layouts[0].PathOf(index)
		}
	}
	return m, stems, nil
}

func (b *Base) apply(o *Overlay, isLenient bool) (*model.Model, *editor, error) {
	e, err := b.newEditor(o, b.Header())
	if err != nil {
		return nil, nil, err
	}
	e.isLenient = isLenient
	maps.Copy(e.facts.From, b.Facts().From)
	if err := e.list(""); err != nil {
		return nil, nil, err
	}
	change, err := e.applyAll()
	if err != nil {
		_ = e.folder.Close()
		return nil, nil, err
	}
	return b.Derive(change), e, nil
}

// OfOtherLayout returns a file of the overlay in dir that fits a tensor's path only if nest is the other way, or "".
func (b *Base) OfOtherLayout(dir string, nest bool) (string, error) {
	e, err := b.newEditor(&Overlay{Dir: dir}, b.Header())
	if err != nil {
		return "", err
	}
	if err := e.list(""); err != nil {
		return "", err
	}
	for _, stem := range e.stems() {
		_, _, fitsThisWay := b.Tree(nest).At(stem)
		_, _, fitsOtherWay := b.Tree(!nest).At(stem)
		if fitsOtherWay && !fitsThisWay {
			return e.folder.Path(stem), nil
		}
	}
	return "", nil
}
