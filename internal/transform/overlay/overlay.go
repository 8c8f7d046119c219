// Package overlay applies a folder of edits to a model. The folder holds .bin and .json files at the
// paths of a mount, with or without --nest, and they replace, retype or add tensors and parts.
// A file that cannot be applied is an error that names it, and one that has no effect gets a note.
package overlay

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"context"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/source"
	"tensorfs/internal/transform"
	"tensorfs/internal/tree"
)

// From returns the step that applies the edits in dir.
func From(dir string) transform.Step {
	return func(_ context.Context, m *model.Model) (*model.Model, error) {
		folder, name, err := source.Locate(dir, false)
		if err == nil && name != "" {
			err = fault.Malformed("the overlay must be a folder")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		header := m.Header()
		e := editor{
			folder: folder, flat: tree.New(header, false), nested: tree.New(header, true), tensors: slices.Clone(header.Tensors),
			files: map[string]bool{}, names: map[string]bool{}, edited: map[target]string{}, owners: map[string]int{},
		}
		if header, err = e.applyAll(header); err != nil {
			_ = folder.Close()
			return nil, err
		}
		return m.Derive(model.Change{Header: header, Notes: e.notes, Close: folder.Close}), nil
	}
}

func (e *editor) note(name, format string, args ...any) {
	e.notes.Addf("%s: %s", e.folder.Path(name), fmt.Sprintf(format, args...))
}

// An editor applies an overlay to one header.
type editor struct {
	folder       *source.Folder
	notes        model.Notes
	flat, nested *tree.Tree
	files        map[string]bool // the overlay's .bin and .json files
	tensors      []tensor.Tensor // the source's, in their positions, and then the added ones
	names        map[string]bool
	edited       map[target]string // to the stem of the files that edit it
	owners       map[string]int    // the tensors with parts that have a sidecar in the overlay, by stem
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
	if err := e.list(""); err != nil {
		return nil, err
	}
	stems := e.stems()
	nest := slices.ContainsFunc(stems, e.needsNest)
	for _, stem := range stems { // a tensor comes before its parts
		if err := e.apply(stem, nest); err != nil {
			return nil, err
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(e.owners)) {
		if err := e.checkParts(stem, header); err != nil {
			return nil, err
		}
	}
	edited := *header
	edited.Tensors = e.tensors
	if e.files[sidecar.MetadataName] {
		metadata, err := sidecar.ReadMetadata(e.folder)
		if err != nil {
			return nil, err
		}
		edited.Metadata = keepUnchanged(metadata, header.Metadata)
	} else if len(e.edited) == 0 {
		e.note("", "the overlay holds no edit, so the model stays as it is")
	}
	e.folder.HeadersRead(nil)
	return &edited, sidecar.About(e.folder, "", model.Validate(&edited, nil))
}

// list gathers the files in dir, which is empty or has its final slash, and below it.
func (e *editor) list(dir string) error {
	files, folders, err := e.folder.List(dir)
	if err != nil {
		return sidecar.About(e.folder, dir, err)
	}
	for _, name := range files {
		if extension := path.Ext(name); (extension == ".bin" || extension == ".json") && !sidecar.IsMacNote(name, files, folders) {
			e.files[dir+name] = true
		}
	}
	for _, name := range folders {
		info, err := os.Lstat(e.folder.Path(dir + name))
		switch {
		case name == sidecar.NotebookBackups:
		case err == nil && info.Mode()&fs.ModeSymlink != 0 && !e.flat.HasFolder(dir+name) && !e.nested.HasFolder(dir+name):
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
	slices.Sort(stems)
	return slices.Compact(stems)
}

// needsNest reports whether stem lies in a folder that only a mount with --nest has.
func (e *editor) needsNest(stem string) bool {
	for dir := path.Dir(stem); dir != "."; dir = path.Dir(dir) {
		if e.nested.HasFolder(dir) {
			return !e.flat.HasFolder(dir)
		}
	}
	return false
}

// find returns what the files at stem edit, if the model has it.
func (e *editor) find(stem string) (target, bool) {
	for _, layout := range []*tree.Tree{e.flat, e.nested} {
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
		return e.editPart(&t.Parts[names.Part(t, to.part)], stem, &s)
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
	case hasData && !e.files[stem+".json"]:
		return sidecar.About(e.folder, stem+".bin", fault.Malformed("the source has no tensor at that path; `tensorfs ls --json SOURCE` gives the paths. "+
			`To add one, write %q with a "dtype" and a "shape"`, stem+".json"))
	case !hasData:
		if found, _ := sidecar.Is(e.folder.Path(stem + ".json")); !found {
			return nil
		}
	}
	s, err := sidecar.Read(e.folder.Path(stem + ".json"))
	switch {
	case !hasData && (s.Parts == nil || len(s.Parts) > 0 && !e.hasDataFor(stem, s.Parts)):
		e.note(stem+".json", "ignored, since it has no .bin and the source has no tensor at that path")
		return nil
	case err != nil:
		return sidecar.About(e.folder, stem+".json", err)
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
	if s.Name != nil && *s.Name != string([]rune(name)) && !e.names[*s.Name] {
		e.note(stem+".json", `its "name" is ignored: in an overlay the path names the tensor, %q`, name)
	}
}

// sidecarAt returns what the overlay's sidecar says, which may be little or nothing.
func (e *editor) sidecarAt(stem string) (s sidecar.Sidecar, err error) {
	if !e.files[stem+".json"] {
		return s, nil
	}
	if s, err = sidecar.ReadPartial(e.folder.Path(stem + ".json")); err != nil {
		return s, sidecar.About(e.folder, stem+".json", err)
	}
	if s.DType == nil && s.Shape == nil && s.Attributes == nil {
		e.note(stem+".json", `it has no "dtype" and no "shape", so the source's hold`)
	}
	return s, nil
}
