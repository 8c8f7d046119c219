package model

import (
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

const (
	treeIndex    = "__index__.json"
	treeMetadata = "__metadata__.json"
)

func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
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
// It never reads the index, which edits leave stale.
type treeReader struct {
	*Model
	tensors []tensor.Tensor
	unnamed []int           // the tensors that are named after their paths
	nested  bool            // some name's dots are folders
	walking map[string]bool // the real paths of the folders being read
}

// An owner is a tensor whose parts are in the folder that has its name.
type owner struct {
	at      int
	missing map[string]sidecar
}

// loadTree's errors name the file.
func (m *Model) loadTree() (err error) {
	r := treeReader{Model: m, walking: map[string]bool{}}
	if err := r.walk("", owner{}); err != nil {
		return err
	}
	if r.nested {
		for _, at := range r.unnamed {
			r.tensors[at].Name = strings.ReplaceAll(r.tensors[at].Name, "/", ".")
		}
	}
	m.header = &tensor.Model{Format: "tree", Metadata: map[string]any{}, Tensors: r.tensors}
	if err := readJSON(m.folder.Path(treeMetadata), &m.header.Metadata); err != nil && !os.IsNotExist(err) {
		return r.about(treeMetadata, err)
	}
	typeNumbers(m.header.Metadata)
	if m.main == nil {
		return r.about("", fault.Malformed("the folder holds no sidecar"))
	}
	return r.about("", validate(m.header, nil))
}

func (r *treeReader) about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", r.folder.Path(name), err)
}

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
		case strings.HasPrefix(name, "._") && (has(files, name[2:]) || has(folders, name[2:])): // macOS's notes on a file
		case dir+name == treeIndex || dir+name == treeMetadata:
			r.main, err = r.folder.File(name)
			err = r.about(name, err)
		case path.Ext(name) == ".bin" && !has(files, stem+".json"):
			err = r.about(dir+name, fault.Malformed(`it has no sidecar; write %q with a "dtype" and a "shape", or delete it`, stem+".json"))
		case path.Ext(name) == ".json":
			err = r.add(dir+stem, has(files, stem+".bin"), parent, owners)
		}
		if err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if dir+folder != ".tensorfs" && folder != ".ipynb_checkpoints" {
			if err := r.walk(dir+folder+"/", owners[dir+folder]); err != nil {
				return err
			}
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(owners)) {
		if missing := slices.Sorted(maps.Keys(owners[stem].missing)); len(missing) > 0 {
			return r.about(stem+".json", fault.Malformed("its part %q has no sidecar and .bin in %q", missing[0], stem+"/"))
		}
	}
	return nil
}

// add takes stem.json as a part of parent, as a tensor, or as no sidecar at all.
func (r *treeReader) add(stem string, hasData bool, parent owner, owners map[string]owner) error {
	name := stem + ".json"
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
	partName := path.Base(stem)
	if s.Name != nil {
		t.Name, partName = *s.Name, *s.Name
	}
	if s.Parts != nil {
		if hasData {
			return r.about(stem+".bin", fault.Malformed(`its sidecar has "parts", so it has no .bin of its own`))
		}
		owners[stem] = owner{len(r.tensors), s.Parts}
	} else {
		part, err := r.data(stem, &s, hasData)
		if err != nil {
			return err
		}
		if _, isPart := parent.missing[partName]; isPart {
			delete(parent.missing, partName)
			part.Name = partName
			r.tensors[parent.at].Parts = append(r.tensors[parent.at].Parts, part)
			return nil
		}
		t.Parts = []tensor.Part{part}
	}
	if s.Name == nil {
		r.unnamed = append(r.unnamed, len(r.tensors))
	}
	r.nested = r.nested || t.Name != stem && t.Name == strings.ReplaceAll(stem, "/", ".")
	r.tensors = append(r.tensors, t)
	return nil
}

// data goes by dtype and shape where it can: who edits those seldom mends "nbytes".
func (r *treeReader) data(stem string, s *sidecar, hasData bool) (tensor.Part, error) {
	part := tensor.Part{DType: s.dtype(), Shape: s.Shape}
	if s.NBytes != nil {
		part.Size = *s.NBytes
	}
	if s.Error != "" {
		part.Err = fault.Unsupported("its sidecar has the error %q", s.Error)
		return part, nil
	}
	if !hasData {
		return part, r.about(stem+".json", fault.Malformed("its data, %q, is missing; to drop the tensor, delete the sidecar too", stem+".bin"))
	}
	file, err := r.folder.File(stem + ".bin")
	if err != nil {
		return part, r.about(stem+".bin", err)
	}
	if _, known := part.DType.Block(); known {
		if part.Size, known = part.DType.Size(part.Shape); !known {
			return part, r.about(stem+".json", fault.Malformed("the shape %v is negative or overflows", part.Shape))
		}
	} else if s.NBytes == nil {
		return part, r.about(stem+".json", fault.Unsupported(`the dtype %q is unknown; use a name such as float32, or give "nbytes"`, part.DType))
	}
	if file.Size() != part.Size {
		return part, r.about(stem+".bin", fault.Malformed("it has %d bytes, but its sidecar says %d (%q %v)", file.Size(), part.Size, part.DType, part.Shape))
	}
	part.File, part.Length = file, part.Size
	return part, nil
}
