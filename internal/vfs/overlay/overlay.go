package overlay

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

func (e *editor) note(name, format string, args ...any) {
	e.notes.Addf("%s: %s", e.folder.Path(name), fmt.Sprintf(format, args...))
}

// An editor applies an overlay to one header.
type editor struct {
	base      *Base
	layouts   []*tree.Tree // in which the overlay's paths are looked for
	folder    *source.Folder
	journal   *journal.Journal
	isLenient bool

	files   map[string]bool   // the overlay's .bin and .json files, and those that were moved
	moved   map[string]string // to the source's path that has their bytes
	tensors []tensor.Tensor   // the source's, in their positions, and then the added ones
	removed map[int]bool
	names   map[string]bool
	edited  map[target]string // to the stem of the files that edit it
	owners  map[string]int    // the tensors with parts that have a sidecar in the overlay, by stem
	facts   *model.Facts
	notes   model.Notes
}

// A target is a tensor or, with a name, one of its parts.
type target struct {
	at     int
	isPart bool
	part   string
}

// applyAll returns the edited header, and leaves the given one as it is.
func (e *editor) applyAll(header *tensor.Model) (*tensor.Model, error) {
	for i := range header.Tensors {
		e.names[header.Tensors[i].Name] = true
	}
	missingParts := e.readJournal()
	stems := e.stems()
	nest := e.journal == nil && slices.ContainsFunc(stems, e.needsNest) || e.journal != nil && e.journal.Nest
	for _, stem := range stems { // a tensor comes before its parts
		if err := e.tolerate(stem, e.apply(stem, nest)); err != nil {
			return nil, err
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(e.owners)) {
		if err := e.tolerate(stem, e.checkParts(stem, header)); err != nil {
			return nil, err
		}
	}
	for _, stem := range missingParts {
		if _, isListed := e.find(stem); isListed {
			if err := e.tolerate(stem, sidecar.About(e.folder, stem+".bin", fault.Malformed("it was removed, and its tensor needs that part"))); err != nil {
				return nil, err
			}
		}
	}
	edited := *header
	if err := e.tolerate(sidecar.MetadataName, e.editMetadata(&edited)); err != nil {
		return nil, err
	}
	edited.Tensors = make([]tensor.Tensor, 0, len(e.tensors))
	for at, t := range e.tensors {
		if !e.removed[at] {
			edited.Tensors = append(edited.Tensors, t)
		}
	}
	if len(e.edited)+len(e.removed) == 0 && !e.files[sidecar.MetadataName] && e.journal == nil {
		e.note("", "the overlay holds no edit, so the model stays as it is")
	}
	e.folder.HeadersRead(nil)
	return &edited, sidecar.About(e.folder, "", model.Validate(&edited, nil))
}

// tolerate gives the error to the tensor at stem, if the editor is lenient. Files that are no tensor's become one, so that they show.
func (e *editor) tolerate(stem string, err error) error {
	if err == nil || !e.isLenient {
		return err
	}
	to, found := e.find(stem)
	if last := (target{at: len(e.tensors) - 1}); !found && e.edited[last] == stem && len(e.tensors) > 0 {
		to, found = last, true
	} else if at, isOwner := e.owners[stem]; !found && isOwner {
		to, found = target{at: at}, true
	}
	if !found {
		to, e.tensors = target{at: len(e.tensors)}, append(e.tensors, tensor.Tensor{Name: stem})
		e.edited[to] = cmp.Or(stem, "_")
	}
	t := &e.tensors[to.at]
	if t.Parts = slices.Clone(t.Parts); len(t.Parts) == 0 {
		t.Layout, t.Parts = tensor.Dense, []tensor.Part{{}}
	}
	if t.DType == "" {
		t.DType = tensor.Unknown("unknown")
	}
	if _, valid := t.Shape.Elements(); !valid {
		t.Shape = nil
	}
	part := &t.Parts[max(names.Part(t, to.part), 0)]
	*part = tensor.Part{Name: part.Name, DType: cmp.Or(part.DType, t.DType), Shape: part.Shape, Size: part.Size, Err: err}
	return nil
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
	return sidecar.About(e.folder, sidecar.MetadataName, err)
}

// IsEdit reports whether a file of that name may change the model. An overlay's other files are passed over.
func IsEdit(name string) bool { return path.Ext(name) == ".bin" || path.Ext(name) == ".json" }

// list gathers the files in dir, which is empty or has its final slash, and below it.
func (e *editor) list(dir string) error {
	files, folders, err := e.folder.List(dir)
	if err != nil {
		return sidecar.About(e.folder, dir, err)
	}
	for _, name := range files {
		if IsEdit(name) && !sidecar.IsMacNote(name, files, folders) {
			e.files[dir+name] = true
		}
	}
	for _, name := range folders {
		info, err := os.Lstat(e.folder.Path(dir + name))
		switch {
		case name == sidecar.NotebookBackups:
		case err == nil && info.Mode()&fs.ModeSymlink != 0 && !slices.ContainsFunc(e.layouts, func(paths *tree.Tree) bool { return paths.HasFolder(dir + name) }):
			e.note(dir+name, "not read, since it is a link and the source has no such folder")
		default:
			if err := e.list(dir + name + "/"); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *editor) stems() (stems []string) {
	for name := range e.files {
		if name != sidecar.IndexName && name != sidecar.MetadataName {
			stems = append(stems, strings.TrimSuffix(name, path.Ext(name)))
		}
	}
	for at, entry := range e.journal.All {
		if entry.Was != nil && e.isOwnerFolder(at) {
			stems = append(stems, at)
		}
	}
	slices.Sort(stems)
	return slices.Compact(stems)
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

// find returns what the files at stem edit, if the model has it.
func (e *editor) find(stem string) (target, bool) {
	for _, layout := range e.layouts {
		if at, part, found := layout.At(stem); found && part == nil {
			return target{at: at}, true
		} else if found {
			return target{at, true, part.Name}, names.Part(&e.tensors[at], part.Name) >= 0
		}
	}
	at, found := e.owners[path.Dir(stem)]
	return target{at, true, path.Base(stem)}, found && names.Part(&e.tensors[at], path.Base(stem)) >= 0
}

func (e *editor) apply(stem string, nest bool) error {
	to, found := e.find(stem)
	if !found {
		return e.add(stem, nest)
	}
	if e.removed[to.at] {
		return nil // its sidecar stays, and is ignored
	}
	if other, twice := e.edited[to]; twice {
		return fault.Malformed("%s and %s are the same tensor; keep the files of one", e.folder.Path(other), e.folder.Path(stem))
	}
	e.edited[to] = stem
	s, err := e.sidecarAt(stem)
	if err != nil {
		return err
	}
	t := &e.tensors[to.at]
	if to.isPart {
		t.Parts = slices.Clone(t.Parts)
		return e.editPart(t.Name, &t.Parts[names.Part(t, to.part)], stem, &s)
	}
	e.noteName(stem, &s, t.Name)
	return e.editTensor(to.at, stem, &s)
}

// add takes files at a path that the source lacks.
func (e *editor) add(stem string, nest bool) error {
	hasData := e.files[stem+".bin"]
	switch {
	case hasData && strings.HasPrefix(stem, sidecar.ViewsFolder+"/"):
		return sidecar.About(e.folder, stem+".bin", fault.Malformed("a view cannot be edited; edit the tensor's own .bin, outside %s", sidecar.ViewsFolder))
	case hasData && !e.files[stem+".json"] && e.was(stem) == nil:
		return sidecar.About(e.folder, stem+".bin", fault.Malformed("the source has no tensor at that path; `tensorfs ls --json SOURCE` gives the paths. "+
			`To add one, write %q with a "dtype" and a "shape"`, stem+".json"))
	case !hasData && e.was(stem) == nil:
		if text, err := e.text(stem + ".json"); err != nil || !sidecar.IsText(text) {
			return nil
		}
	}
	s, err := e.sidecarAt(stem)
	if err == nil {
		err = sidecar.About(e.folder, stem+".json", s.Complete())
	}
	switch {
	case !hasData && (s.Parts == nil || len(s.Parts) > 0 && !e.hasDataFor(stem, s.Parts)):
		e.note(stem+".json", "ignored, since it has no .bin and the source has no tensor at that path")
		return nil
	case err != nil:
		return err
	}
	name := stem
	if s.Name != nil && !e.names[*s.Name] && (tree.IsPathOf(*s.Name, stem, false) || tree.IsPathOf(*s.Name, stem, true)) {
		name = *s.Name // it tells what the path cannot, such as which folders are dots
	} else if nest {
		name = sidecar.Dotted(stem)
	}
	if e.names[name] {
		return sidecar.About(e.folder, stem+".json", fault.Malformed("it adds %q, which the model has at another path", name))
	}
	e.noteName(stem, &s, name)
	at := len(e.tensors)
	e.tensors = append(e.tensors, tensor.Tensor{Name: name})
	e.names[name], e.edited[target{at: at}] = true, stem
	return e.editTensor(at, stem, &s)
}

func (e *editor) hasDataFor(stem string, parts map[string]sidecar.Sidecar) bool {
	for name := range parts {
		if e.files[stem+"/"+name+".bin"] {
			return true
		}
	}
	return false
}

// noteName says nothing of another tensor's name, which a copied sidecar has.
func (e *editor) noteName(stem string, s *sidecar.Sidecar, name string) {
	if s.Name == nil {
		return
	}
	if _, isSources := e.base.Find(*s.Name); *s.Name != string([]rune(name)) && !e.names[*s.Name] && !isSources {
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
		return s, sidecar.About(e.folder, stem+".json", err)
	}
	if _, isSources := e.find(stem); isSources && s.DType == nil && s.Shape == nil && s.Attributes == nil {
		e.note(stem+".json", `it has no "dtype" and no "shape", so the source's hold`)
	}
	if s.DType = cmp.Or(s.DType, was.DType); s.Shape == nil {
		s.Shape = was.Shape
	}
	return s, nil
}
