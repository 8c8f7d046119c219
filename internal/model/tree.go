package model

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
)

const (
	treeIndex       = "__index__.json"
	treeMetadata    = "__metadata__.json"
	viewsFolder     = ".tensorfs"
	notebookBackups = ".ipynb_checkpoints"
)

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// isMacNote reports whether a file is what macOS writes about another one on a foreign disk.
func isMacNote(name string, files, folders []string) bool {
	return strings.HasPrefix(name, "._") && (has(files, name[2:]) || has(folders, name[2:]))
}

func hasTreeMark(files []string) bool { return has(files, treeIndex) || has(files, treeMetadata) }

// isTree reports whether the folder was copied from a mount. Without the
// mount's own two files, it looks a little way for a .bin with a sidecar.
func (m *Model) isTree(files []string) bool {
	const mostFolders = 64
	if hasTreeMark(files) {
		return true
	}
	for pending, visits := []string{""}, 0; len(pending) > 0 && visits < mostFolders; visits++ {
		dir := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		files, folders, _ := m.folder.List(dir)
		if hasTreeMark(files) {
			return false // a tree of its own, further down
		}
		for _, name := range files {
			if stem, isData := strings.CutSuffix(name, ".bin"); isData && has(files, stem+".json") {
				if found, _ := isSidecar(m.folder.Path(dir + stem + ".json")); found {
					return true
				}
			}
		}
		if len(group(files, formatByName)) > 0 {
			return false
		}
		for _, folder := range folders {
			if !strings.HasPrefix(folder, ".") {
				pending = append(pending, dir+folder+"/")
			}
		}
	}
	return false
}

// A treeReader gathers the tensors of a copied mount from its sidecars.
// Edits leave the index stale, so it serves only to tell which files were moved.
type treeReader struct {
	*Model
	index    func() *copiedIndex
	tensors  []tensor.Tensor
	unnamed  []int           // the tensors that are named after their paths
	replaced []string        // the tensors whose files were another's, or whose sidecars were given another's name
	nested   bool            // some name's dots are folders
	walking  map[string]bool // the real paths of the folders being read
}

// An owner is a tensor whose parts are in the folder that has its name.
type owner struct {
	at             int
	parts, missing map[string]sidecar
}

// loadTree's errors name the file.
func (m *Model) loadTree() (err error) {
	r := treeReader{Model: m, walking: map[string]bool{}}
	r.index = sync.OnceValue(r.readCopiedIndex)
	if err := r.walk("", owner{}); err != nil {
		return err
	}
	if len(r.replaced) > 0 {
		m.note("named by path, since %s has the name in the sidecar at another path: %s", treeIndex, someOf(r.replaced))
	}
	if r.nested {
		for _, at := range r.unnamed {
			r.tensors[at].Name = dotted(r.tensors[at].Name)
		}
	}
	m.header = &tensor.Model{Format: "tree", Tensors: r.tensors}
	if m.header.Metadata, err = readMetadata(m.folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if m.main == nil {
		return r.about("", fault.Malformed("the folder holds no sidecar"))
	}
	return r.about("", validate(m.header, nil))
}

func (r *treeReader) about(name string, err error) error { return about(r.folder, name, err) }

// walk reads dir, which is empty or has its final slash, and all below it.
func (r *treeReader) walk(dir string, parent owner) error {
	files, folders, err := r.folder.List(dir)
	if err != nil {
		return r.about(dir, err)
	}
	place, _ := filepath.EvalSymlinks(r.folder.Path(dir))
	if r.walking[place] {
		return r.about(dir, fault.Malformed("it links to a folder that it lies in"))
	}
	r.walking[place] = true
	defer delete(r.walking, place)

	owners := map[string]owner{}
	for _, name := range files {
		stem := strings.TrimSuffix(name, path.Ext(name))
		switch {
		case isMacNote(name, files, folders):
		case dir+name == treeIndex || dir+name == treeMetadata:
			r.main, err = r.folder.File(name)
			err = r.about(name, err)
		case path.Ext(name) == ".bin" && !has(files, stem+".json"):
			err = r.about(dir+name, fault.Malformed(`it has no sidecar; if you moved it, move its sidecar too, or else write %q with a "dtype" and a "shape"`, stem+".json"))
		case path.Ext(name) == ".json":
			err = r.add(dir+stem, files, parent, owners)
		}
		if err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if dir+folder != viewsFolder && folder != notebookBackups {
			if err := r.walk(dir+folder+"/", owners[dir+folder]); err != nil {
				return err
			}
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(owners)) {
		if missing := slices.Sorted(maps.Keys(owners[stem].missing)); len(missing) > 0 {
			return r.about(stem+".json", missingPart(stem, missing[0]))
		}
	}
	return nil
}

// add takes stem.json as a part of parent, as a tensor, or as no sidecar at all.
// files are those of its folder.
func (r *treeReader) add(stem string, files []string, parent owner, owners map[string]owner) error {
	name, hasData := stem+".json", has(files, path.Base(stem)+".bin")
	if !hasData {
		if found, err := isSidecar(r.folder.Path(name)); !found {
			return r.about(name, err)
		}
	}
	s, err := readSidecar(r.folder.Path(name))
	if err == nil && r.main == nil {
		r.main, err = r.folder.File(name)
	}
	if err != nil {
		return r.about(name, err)
	}
	t := tensor.Tensor{Name: stem, DType: s.dtype(), Shape: s.Shape, Layout: s.Layout, Attributes: s.Attributes}
	if s.Parts != nil {
		if hasData {
			return r.about(stem+".bin", errDataBesideParts)
		}
		owners[stem] = owner{len(r.tensors), s.Parts, maps.Clone(s.Parts)}
	} else {
		partName := r.partName(path.Base(stem), s.Name, files, parent)
		_, isPart := parent.missing[partName]
		if !hasData && s.Error == "" {
			return r.about(name, missingData(stem, isPart))
		}
		part, err := r.data(stem, &s, hasData)
		if err != nil {
			return err
		}
		if isPart {
			delete(parent.missing, partName)
			part.Name = partName
			r.tensors[parent.at].Parts = append(r.tensors[parent.at].Parts, part)
			return nil
		}
		t.Parts = []tensor.Part{part}
	}
	if s.Name == nil {
		r.unnamed = append(r.unnamed, len(r.tensors))
	} else if *s.Name != stem {
		t.Name = r.nameAt(stem, *s.Name)
	}
	r.nested = r.nested || t.Name != stem && t.Name == dotted(stem)
	r.tensors = append(r.tensors, t)
	return nil
}

// partName returns which of parent's parts the files called base would be. The sidecar's name says so,
// unless they were moved into a part's place, or are a copy that lies beside the original.
func (r *treeReader) partName(base string, name *string, files []string, parent owner) string {
	if name == nil || *name == base || parent.parts == nil {
		return base
	}
	if _, isPlace := parent.parts[base]; (isPlace || has(files, *name+".json")) && r.index().hadOtherFileName(*name, base) {
		return base
	}
	return *name
}

func missingData(stem string, isPart bool) error {
	if isPart {
		return fault.Malformed("its data, %q, is missing; to drop the whole tensor, delete %q and the files of all its parts", stem+".bin", path.Dir(stem)+".json")
	}
	return fault.Malformed("its data, %q, is missing; if you moved or deleted that, do the same with the sidecar", stem+".bin")
}

func (r *treeReader) data(stem string, s *sidecar, hasData bool) (part tensor.Part, err error) {
	part = tensor.Part{DType: s.dtype(), Shape: s.Shape}
	if s.Error != "" {
		if s.NBytes != nil {
			part.Size = *s.NBytes
		}
		part.Err = fault.Unsupported("its sidecar has the error %q", s.Error)
		if hasData { // a mount serves no .bin for it, so the user has supplied one
			if file, err := r.folder.File(stem + ".bin"); err == nil && file.Size() > 0 {
				part.Size, part.Err = file.Size(), fmt.Errorf(`%w; to use its .bin, delete the key "error"`, part.Err)
			}
		}
		return part, nil
	}
	if part.Size, err = sizeOf(part.DType, part.Shape, s.NBytes); err != nil {
		return part, r.about(stem+".json", err)
	}
	part.Length = part.Size
	part.File, err = openData(r.folder, stem, &part)
	return part, err
}
