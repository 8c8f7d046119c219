package overlay

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/gguf"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// An editor applies an overlay to the tensors of a base: to all of them, or to those of a [Selection].
type editor struct {
	base          *Base
	before        *tensor.Model // has the tensors to edit
	firstPosition int           // in the base, of the first of them
	layouts       []*tree.Tree  // in which the overlay's paths are looked for
	folder        *source.Folder
	openFile      func(at string) (source.File, error)
	journal       *journal.Journal
	isLenient     bool

	files   map[string]bool   // the overlay's files that may be edits, and those that the journal has moved
	moved   map[string]string // the moved ones, to the source's path that has their bytes
	tensors []tensor.Tensor   // those of before, and then the added ones
	removed map[int]bool      // by index in tensors
	names   map[string]bool   // that are taken
	edited  map[target]string // to the stem of the files that edit it
	owners  map[string]int    // the tensors with parts that have a sidecar in the overlay, by stem
	facts   *model.Facts
	notes   model.Notes
}

// A target is one of an editor's tensors, or one of its parts.
type target struct {
	index  int
	isPart bool
	part   string
}

// newEditor returns an editor that knows of no files yet.
func (b *Base) newEditor(o *Overlay, before *tensor.Model) (*editor, error) {
	folder, name, err := source.Locate(o.Dir, false)
	if err == nil && name != "" {
		err = fault.Malformed("the overlay must be a folder")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Dir, err)
	}
	e := &editor{
		base:     b,
		before:   before,
		folder:   folder,
		openFile: o.OpenFile,
		journal:  o.Journal,
		files:    map[string]bool{},
		moved:    map[string]string{},
		tensors:  slices.Clone(before.Tensors),
		removed:  map[int]bool{},
		names:    map[string]bool{},
		edited:   map[target]string{},
		owners:   map[string]int{},
		facts:    new(*b.Facts()),
	}
	e.facts.From = map[string][]string{}
	if e.openFile == nil {
		e.openFile = folder.File
	}
	if o.Journal != nil {
		e.layouts = []*tree.Tree{b.Tree(o.Journal.Nest)}
	} else {
		e.layouts = []*tree.Tree{b.flat(), b.nested()}
	}
	return e, nil
}

func (e *editor) note(at, format string, args ...any) {
	e.notes.Addf("%s: %s", e.folder.Path(at), fmt.Sprintf(format, args...))
}

// applyAll returns what the overlay changes, and leaves the base as it is.
func (e *editor) applyAll() (model.Change, error) {
	for i := range e.tensors {
		e.names[e.tensors[i].Name] = true
	}
	e.addMovedFiles()
	sideFiles, err := e.takeSideFiles()
	if err != nil {
		return model.Change{}, err
	}
	if err := e.editTensors(); err != nil {
		return model.Change{}, err
	}
	header := *e.before
	if err := e.tolerate(sidecar.MetadataName, e.editMetadata(&header)); err != nil {
		return model.Change{}, err
	}
	header.Tensors = make([]tensor.Tensor, 0, len(e.tensors))
	for index, t := range e.tensors {
		if !e.removed[index] {
			header.Tensors = append(header.Tensors, t)
		}
	}
	if e.journal == nil && len(e.edited)+len(sideFiles) == 0 && !e.files[sidecar.MetadataName] {
		e.note("", "the overlay holds no edit, so the model stays as it is")
	}
	gguf.LinkFactors(&header) // a factor may be among the edits
	e.folder.HeadersRead(nil)
	change := model.Change{Header: &header, Put: sideFiles, Facts: e.facts, Notes: e.notes, Close: e.folder.Close}
	return change, sidecar.InFile(e.folder, "", model.Validate(&header, nil))
}

func (e *editor) editTensors() error {
	missingParts := e.removeTensors()
	stems := e.stems()
	nest := e.usesNest(stems)
	for _, stem := range stems { // a tensor comes before its parts
		if err := e.tolerate(stem, e.apply(stem, nest)); err != nil {
			return err
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(e.owners)) {
		if err := e.tolerate(stem, e.checkParts(stem)); err != nil {
			return err
		}
	}
	for _, stem := range missingParts {
		if _, isListed := e.find(stem); !isListed {
			continue
		}
		missing := fault.Malformed("it was removed, and its tensor needs that part")
		if err := e.tolerate(stem, sidecar.InFile(e.folder, stem+".bin", missing)); err != nil {
			return err
		}
	}
	return nil
}

// tolerate returns err, unless the editor is lenient. A lenient one gives it to the tensor at stem instead.
func (e *editor) tolerate(stem string, err error) error {
	if err == nil || !e.isLenient {
		return err
	}
	to := e.targetForError(stem)
	t := &e.tensors[to.index]
	t.Parts = slices.Clone(t.Parts)
	if len(t.Parts) == 0 {
		t.Layout = tensor.Dense
		t.Parts = []tensor.Part{{}}
	}
	if t.DType == "" {
		t.DType = tensor.Unknown("unknown")
	}
	if _, valid := t.Shape.Elements(); !valid {
		t.Shape = nil
	}
	part := &t.Parts[max(names.Part(t, to.part), 0)]
	dtype := cmp.Or(part.DType, t.DType)
	*part = tensor.Part{Name: part.Name, DType: dtype, Shape: part.Shape, Size: part.Size, Err: err}
	return nil
}

// targetForError returns the tensor at stem. If there is none, it adds one, so that the error shows in the index.
func (e *editor) targetForError(stem string) target {
	if to, found := e.find(stem); found {
		return to
	}
	if last := (target{index: len(e.tensors) - 1}); len(e.tensors) > 0 && e.edited[last] == stem { // just added
		return last
	}
	if index, isOwner := e.owners[stem]; isOwner {
		return target{index: index}
	}
	added := target{index: len(e.tensors)}
	e.tensors = append(e.tensors, tensor.Tensor{Name: stem})
	e.edited[added] = cmp.Or(stem, "_")
	return added
}

func (e *editor) editMetadata(header *tensor.Model) error {
	if !e.files[sidecar.MetadataName] {
		if e.journal.At(sidecar.MetadataName).Hides() {
			header.Metadata = nil
		}
		return nil
	}
	text, err := e.text(sidecar.MetadataName)
	var metadata map[string]any
	if err == nil {
		metadata, err = sidecar.ParseMetadata(text)
	}
	if err == nil {
		header.Metadata = keepUnchanged(metadata, header.Metadata)
	}
	return sidecar.InFile(e.folder, sidecar.MetadataName, err)
}

// usesNest reports whether the overlay has the paths of a mount with --nest.
func (e *editor) usesNest(stems []string) bool {
	if e.journal != nil {
		return e.journal.Nest
	}
	return slices.ContainsFunc(stems, e.needsNest)
}

// needsNest reports whether stem lies in a folder that only a mount with --nest has.
func (e *editor) needsNest(stem string) bool {
	for dir := path.Dir(stem); dir != "."; dir = path.Dir(dir) {
		if e.base.nested().HasFolder(dir) {
			return !e.base.flat().HasFolder(dir)
		}
	}
	return false
}

// find returns what the files at stem edit, if the editor has it.
func (e *editor) find(stem string) (target, bool) {
	for _, layout := range e.layouts {
		position, part, found := layout.At(stem)
		index := position - e.firstPosition
		if !found || index < 0 || index >= len(e.before.Tensors) {
			continue
		}
		if part == nil {
			return target{index: index}, true
		}
		return e.findPart(index, part.Name)
	}
	if index, found := e.owners[path.Dir(stem)]; found {
		return e.findPart(index, path.Base(stem))
	}
	return target{}, false
}

func (e *editor) findPart(index int, name string) (target, bool) {
	return target{index: index, isPart: true, part: name}, names.Part(&e.tensors[index], name) >= 0
}

// apply applies the files at stem.
func (e *editor) apply(stem string, nest bool) error {
	to, found := e.find(stem)
	if !found {
		return e.add(stem, nest)
	}
	if e.removed[to.index] {
		return nil // its sidecar stays, and is ignored
	}
	if other, isEdited := e.edited[to]; isEdited {
		return fault.Malformed("%s and %s are the same tensor; keep the files of one",
			e.folder.Path(other), e.folder.Path(stem))
	}
	e.edited[to] = stem
	s, err := e.sidecarAt(stem)
	if err != nil {
		return err
	}
	t := &e.tensors[to.index]
	if to.isPart {
		t.Parts = slices.Clone(t.Parts)
		return e.editPart(t.Name, &t.Parts[names.Part(t, to.part)], stem, &s)
	}
	e.noteName(stem, &s, t.Name)
	return e.editTensor(to.index, stem, &s)
}

// add applies files at a path that the source lacks.
func (e *editor) add(stem string, nest bool) error {
	hasData := e.files[stem+".bin"]
	switch {
	case hasData && strings.HasPrefix(stem, sidecar.ViewsFolder+"/"):
		return e.malformed(stem+".bin", "a view cannot be edited; edit the tensor's own .bin, outside %s",
			sidecar.ViewsFolder)
	case hasData && !e.files[stem+".json"] && e.was(stem) == nil:
		return e.malformed(stem+".bin",
			"the source has no tensor at that path; `tensorfs ls --json SOURCE` gives the paths. "+
				`To add one, write %q with a "dtype" and a "shape"`, stem+".json")
	case !hasData && e.was(stem) == nil && !e.hasSidecarText(stem+".json"):
		return nil
	}
	s, err := e.sidecarAt(stem)
	if err == nil {
		err = sidecar.InFile(e.folder, stem+".json", s.Complete())
	}
	if !hasData && !e.hasDataForParts(stem, s.Parts) {
		e.note(stem+".json", "ignored, since it has no .bin and the source has no tensor at that path")
		return nil
	}
	if err != nil {
		return err
	}
	name := e.nameOfAdded(stem, &s, nest)
	if e.names[name] {
		return e.malformed(stem+".json", "it adds %q, which the model has at another path", name)
	}
	e.noteName(stem, &s, name)
	index := len(e.tensors)
	e.tensors = append(e.tensors, tensor.Tensor{Name: name})
	e.names[name] = true
	e.edited[target{index: index}] = stem
	return e.editTensor(index, stem, &s)
}

// malformed returns an error that names a file of the overlay.
func (e *editor) malformed(at, format string, args ...any) error {
	return sidecar.InFile(e.folder, at, fault.Malformed(format, args...))
}

func (e *editor) hasSidecarText(at string) bool {
	text, err := e.text(at)
	return err == nil && sidecar.IsText(text)
}

// hasDataForParts reports whether a sidecar lists parts, and either needs no .bin for them or has at least one.
func (e *editor) hasDataForParts(stem string, parts map[string]sidecar.Sidecar) bool {
	for name := range parts {
		if e.files[stem+"/"+name+".bin"] {
			return true
		}
	}
	return parts != nil && len(parts) == 0
}

// nameOfAdded takes the sidecar's name if that fits the path: it says what the path cannot, such as which folders
// stand for dots.
func (e *editor) nameOfAdded(stem string, s *sidecar.Sidecar, nest bool) string {
	if s.Name != nil && !e.names[*s.Name] {
		if tree.IsPathOf(*s.Name, stem, false) || tree.IsPathOf(*s.Name, stem, true) {
			return *s.Name
		}
	}
	if nest {
		return sidecar.Dotted(stem)
	}
	return stem
}

// noteName warns of a sidecar's name that has no effect. It passes over another tensor's name, which a copied
// sidecar has.
func (e *editor) noteName(stem string, s *sidecar.Sidecar, name string) {
	if s.Name == nil {
		return
	}
	asInJSON := string([]rune(name)) // invalid UTF-8 is replaced there
	_, isInSource := e.base.Find(*s.Name)
	if *s.Name != asInJSON && !e.names[*s.Name] && !isInSource {
		e.note(stem+".json", `its "name" is ignored: in an overlay the path names the tensor, %q`, name)
	}
}

// sidecarAt returns what the overlay says of the files at stem, which may be little or nothing.
func (e *editor) sidecarAt(stem string) (s sidecar.Sidecar, err error) {
	was, err := e.movedDescription(stem)
	if err != nil || !e.files[stem+".json"] {
		return was, err
	}
	text, err := e.text(stem + ".json")
	if err == nil {
		s, err = sidecar.ParsePartial(text)
	}
	if err != nil {
		return s, sidecar.InFile(e.folder, stem+".json", err)
	}
	if _, isInSource := e.find(stem); isInSource && s.DType == nil && s.Shape == nil && s.Attributes == nil {
		e.note(stem+".json", `it has no "dtype" and no "shape", so the source's hold`)
	}
	s.DType = cmp.Or(s.DType, was.DType)
	if s.Shape == nil {
		s.Shape = was.Shape
	}
	return s, nil
}
