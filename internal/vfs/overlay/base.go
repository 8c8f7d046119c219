// Package overlay applies a folder of edits to a model. The folder holds .bin and .json files at the
// paths of a mount, with or without --nest, and they replace, retype or add tensors and parts.
// A file that cannot be applied is an error that names it, and one that has no effect gets a note.
package overlay

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"

	"context"

	"tensorfs/formats/gguf"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/transform"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// From returns the step that applies the edits in dir.
func From(dir string) transform.Func {
	return func(ctx context.Context, m *model.Model) (*model.Model, error) {
		moves, err := journal.Read(dir)
		if errors.Is(err, syscall.ENOTDIR) {
			err = nil // apply says it better
		}
		var notes model.Notes
		if moves != nil {
			var fingerprint string
			if fingerprint, err = Fingerprint(ctx, m); err == nil {
				NoteOtherModel(&notes, dir, moves, fingerprint)
			}
		}
		if err != nil {
			return nil, err
		}
		edited, _, err := NewBase(m.Derive(model.Change{Notes: notes})).apply(dir, moves, false)
		if err != nil && notes != nil {
			err = fmt.Errorf("%w (the overlay was made on a different model, or with other flags)", err)
		}
		return edited, err
	}
}

// A Base is a model that overlays are applied to, with its paths.
type Base struct {
	*model.Model
	flat, nested func() *tree.Tree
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
	return &Base{m, layout(false), layout(true)}
}

// Tree returns the model's paths, with or without --nest.
func (b *Base) Tree(nest bool) *tree.Tree {
	if nest {
		return b.nested()
	}
	return b.flat()
}

// Draft returns the model with the edits in dir, which are still being made, and the path that each of its tensors
// has there. Files that cannot be applied give their tensor an error, so that the rest can be read while they are mended.
func (b *Base) Draft(dir string, moves *journal.Journal) (_ *model.Model, paths []string, err error) {
	m, e, err := b.apply(dir, moves, true)
	if err != nil {
		return nil, nil, err
	}
	var kept []int
	for at := range e.tensors {
		if !e.removed[at] {
			kept = append(kept, at)
		}
	}
	slices.SortStableFunc(kept, func(x, y int) int { return strings.Compare(e.tensors[x].Name, e.tensors[y].Name) }) // as the model has them
	paths = make([]string, len(kept))
	for i, at := range kept {
		if paths[i] = e.edited[target{at: at}]; paths[i] == "" {
			paths[i] = e.layouts[0].PathOf(at)
		}
	}
	return m, paths, nil
}

func (b *Base) apply(dir string, moves *journal.Journal, isLenient bool) (*model.Model, *editor, error) {
	e, err := b.newEditor(dir, moves)
	if err != nil {
		return nil, nil, err
	}
	e.isLenient = isLenient
	header, err := e.applyAll(b.Header())
	if err != nil {
		_ = e.folder.Close()
		return nil, nil, err
	}
	gguf.LinkFactors(header) // a factor may be among the edits
	return b.Derive(model.Change{Header: header, Facts: e.facts, Notes: e.notes, Close: e.folder.Close}), e, nil
}

func (b *Base) newEditor(dir string, moves *journal.Journal) (*editor, error) {
	folder, name, err := source.Locate(dir, false)
	if err == nil && name != "" {
		err = fault.Malformed("the overlay must be a folder")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	e := &editor{
		base: b, folder: folder, journal: moves, tensors: slices.Clone(b.Header().Tensors), facts: new(*b.Facts()),
		files: map[string]bool{}, moved: map[string]string{}, names: map[string]bool{}, edited: map[target]string{},
		owners: map[string]int{}, removed: map[int]bool{},
	}
	e.facts.From = map[string][]string{}
	maps.Copy(e.facts.From, b.Facts().From)
	if moves != nil {
		e.layouts = []*tree.Tree{b.Tree(moves.Nest)}
	} else {
		e.layouts = []*tree.Tree{b.flat(), b.nested()}
	}
	return e, e.list("")
}

// Misplaced returns a file of the overlay in dir whose tensor has that path only if nest is the other way, or "".
func (b *Base) Misplaced(dir string, nest bool) (string, error) {
	e, err := b.newEditor(dir, nil)
	if err != nil {
		return "", err
	}
	for _, stem := range e.stems() {
		_, _, isHere := b.Tree(nest).At(stem)
		if _, _, isThere := b.Tree(!nest).At(stem); isThere && !isHere {
			return e.folder.Path(stem), nil
		}
	}
	return "", nil
}
