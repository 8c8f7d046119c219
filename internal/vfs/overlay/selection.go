package overlay

import (
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
)

// A Selection is the tensor at one stem of an overlay that has a journal. Applying the overlay to it takes
// the same time whatever the size of the model and of the overlay.
type Selection struct {
	// Paths are those whose files and journal records decide what the tensor is.
	Paths []string

	base      *Base
	stem      string
	position  int  // in the base, or -1 if the tensor can only have been added
	hasFactor bool // the base has a tensor that would be this one's factor, if its type takes one
}

// Select returns the tensor at stem, or nil if that may be the path of a part.
func (b *Base) Select(o *Overlay, stem string) *Selection {
	paths := b.Tree(o.Journal.Nest)
	s := &Selection{base: b, stem: stem, position: -1, Paths: []string{stem + ".bin", stem + ".json"}}
	if module, isWeight := strings.CutSuffix(stem, "weight"); isWeight { // see gguf.FactorName
		s.Paths = append(s.Paths, module+"scale.bin", module+"scale.json")
		_, _, s.hasFactor = paths.At(module + "scale")
	}
	position, part, found := paths.At(stem)
	if part != nil || !found && mayOwnParts(o, path.Dir(stem)) {
		return nil
	}
	if !found {
		return s
	}
	s.position = position
	if b.Header().Tensors[position].Layout == tensor.Dense {
		return s
	}
	s.Paths = append(s.Paths, stem)
	if folder, found := paths.Find(stem); found {
		for name, node := range paths.List(folder, 0) {
			if owner, isOfTensor := paths.TensorAt(node); isOfTensor && owner == position {
				s.Paths = append(s.Paths, stem+"/"+name)
			}
		}
	}
	return s
}

// mayOwnParts reports whether the overlay has a description for a folder, as it has for a tensor in parts.
func mayOwnParts(o *Overlay, folder string) bool {
	return folder != "." && (o.Journal.At(folder).Was != nil || touches(o, folder+".json"))
}

func touches(o *Overlay, at string) bool {
	return hasFile(o, at) || !o.Journal.At(at).IsZero()
}

func hasFile(o *Overlay, at string) bool {
	info, err := os.Stat(o.Dir + "/" + at)
	return err == nil && !info.IsDir()
}

// IsUnedited reports whether the tensor is the base's own.
func (s *Selection) IsUnedited(o *Overlay) bool {
	return s.position >= 0 && !slices.ContainsFunc(s.Paths, func(at string) bool { return touches(o, at) })
}

// Apply returns a header with just the edited tensor, which is read through o.OpenFile. It returns nil if the tensor
// is missing or inconsistent: only applying the whole overlay can then say what its path has.
func (s *Selection) Apply(o *Overlay) *tensor.Model {
	before := &tensor.Model{Format: s.base.Header().Format}
	if s.position >= 0 {
		before.Tensors = s.base.Header().Tensors[s.position : s.position+1]
	}
	e, err := s.base.newEditor(&Overlay{Dir: o.Dir, Journal: o.Journal.Subset(s.Paths), OpenFile: o.OpenFile}, before)
	if err != nil {
		return nil
	}
	e.firstPosition = max(s.position, 0)
	for _, at := range s.Paths {
		if isTensorFile(at) && hasFile(o, at) {
			e.files[at] = true
		}
	}
	change, err := e.applyAll()
	if err != nil || len(change.Header.Tensors) != 1 || s.position < 0 && e.edited[target{}] != s.stem {
		return nil
	}
	edited := &change.Header.Tensors[0]
	_, isInBase := s.base.Find(edited.Name)
	if isInBase && s.position < 0 || s.hasFactor && values.TakesFactor(edited.DType) {
		return nil
	}
	return change.Header
}
