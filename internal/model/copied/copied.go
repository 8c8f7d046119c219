// Package copied reads a folder that was copied from a mount, and perhaps edited, as a model.
// The sidecars say what the tensors are. Files that were moved are named after their new paths.
package copied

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
	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/names"
	"tensorfs/internal/source"
)

// A reader gathers the tensors of a copied mount from its sidecars.
// Edits leave the index stale, so it serves only to tell which files were moved.
type reader struct {
	folder   *source.Folder
	main     source.File
	notes    *model.Notes
	index    func() *index
	tensors  []tensor.Tensor
	unnamed  []int           // the tensors that are named after their paths
	replaced []string        // the tensors whose files were another's, or whose sidecars were given another's name
	nested   bool            // some name's dots are folders
	walking  map[string]bool // the real paths of the folders being read
}

// An owner is a tensor whose parts are in the folder that has its name.
type owner struct {
	at      int // its position in reader.tensors
	parts   map[string]sidecar.Sidecar
	missing map[string]sidecar.Sidecar // the parts that have not been found yet
}

// Read returns the folder's header, and the file that counts as its main one. Its errors name the file.
func Read(folder *source.Folder, notes *model.Notes) (header *tensor.Model, main source.File, err error) {
	r := reader{folder: folder, notes: notes, walking: map[string]bool{}}
	r.index = sync.OnceValue(r.readIndex)
	if err := r.walk("", owner{}); err != nil {
		return nil, nil, err
	}
	if len(r.replaced) > 0 {
		notes.Addf("named by path, since %s has the name in the sidecar at another path: %s",
			sidecar.IndexName, names.Some(r.replaced))
	}
	if r.nested {
		for _, at := range r.unnamed {
			r.tensors[at].Name = sidecar.Dotted(r.tensors[at].Name)
		}
	}
	header = &tensor.Model{Format: "tree", Tensors: r.tensors}
	text, err := sidecar.ReadText(folder.Path(sidecar.MetadataName))
	if err == nil {
		header.Metadata, err = sidecar.ParseMetadata(text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, r.inFile(sidecar.MetadataName, err)
	}
	if r.main == nil {
		return nil, nil, r.inFile("", fault.Malformed("the folder holds no sidecar"))
	}
	return header, r.main, r.inFile("", model.Validate(header, nil))
}

func (r *reader) inFile(name string, err error) error { return sidecar.InFile(r.folder, name, err) }

// walk reads dir, which is empty or has its final slash, and all below it.
func (r *reader) walk(dir string, parent owner) error {
	files, folders, err := r.folder.List(dir)
	if err != nil {
		return r.inFile(dir, err)
	}
	realPath, _ := filepath.EvalSymlinks(r.folder.Path(dir))
	if r.walking[realPath] {
		return r.inFile(dir, fault.Malformed("it links to a folder that it lies in"))
	}
	r.walking[realPath] = true
	defer delete(r.walking, realPath)

	owners := map[string]owner{}
	for _, name := range files {
		stem := strings.TrimSuffix(name, path.Ext(name))
		switch {
		case sidecar.IsMacNote(name, files, folders):
		case dir+name == sidecar.IndexName || dir+name == sidecar.MetadataName:
			r.main, err = r.folder.File(name)
			err = r.inFile(name, err)
		case path.Ext(name) == ".bin" && !sidecar.Has(files, stem+".json"):
			err = r.inFile(dir+name,
				fault.Malformed(`it has no sidecar; if you moved it, move its sidecar too, `+
					`or else write %q with a "dtype" and a "shape"`, stem+".json"))
		case path.Ext(name) == ".json":
			err = r.add(dir+stem, files, parent, owners)
		}
		if err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if dir+folder != sidecar.ViewsFolder && folder != sidecar.NotebookBackups {
			if err := r.walk(dir+folder+"/", owners[dir+folder]); err != nil {
				return err
			}
		}
	}
	for _, stem := range slices.Sorted(maps.Keys(owners)) {
		if missing := slices.Sorted(maps.Keys(owners[stem].missing)); len(missing) > 0 {
			return r.inFile(stem+".json", sidecar.MissingPart(stem, missing[0]))
		}
	}
	return nil
}

// add takes stem.json as a part of parent, as a tensor, or as no sidecar at all.
// files are those of its folder.
func (r *reader) add(stem string, files []string, parent owner, owners map[string]owner) error {
	name := stem + ".json"
	hasData := sidecar.Has(files, path.Base(stem)+".bin")
	if !hasData {
		if found, err := sidecar.IsAt(r.folder.Path(name)); !found {
			return r.inFile(name, err)
		}
	}
	s, err := sidecar.Read(r.folder.Path(name))
	if err == nil && r.main == nil {
		r.main, err = r.folder.File(name)
	}
	if err != nil {
		return r.inFile(name, err)
	}
	t := tensor.Tensor{Name: stem, DType: s.Type(), Shape: s.Shape, Layout: s.Layout, Attributes: s.Attributes}
	if s.Parts != nil {
		if hasData {
			return r.inFile(stem+".bin", sidecar.ErrDataBesideParts)
		}
		owners[stem] = owner{at: len(r.tensors), parts: s.Parts, missing: maps.Clone(s.Parts)}
	} else {
		partName := r.partName(path.Base(stem), s.Name, files, parent)
		_, isPart := parent.missing[partName]
		if !hasData && s.Error == "" {
			return r.inFile(name, missingData(stem, isPart))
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
	r.nested = r.nested || t.Name != stem && t.Name == sidecar.Dotted(stem)
	r.tensors = append(r.tensors, t)
	return nil
}

// partName returns which of parent's parts the files called base would be. The sidecar's name says so,
// unless they were moved into a part's path, or are a copy that lies beside the original.
func (r *reader) partName(base string, name *string, files []string, parent owner) string {
	if name == nil || *name == base || parent.parts == nil {
		return base
	}
	_, hasPartsPath := parent.parts[base]
	isBesideOriginal := sidecar.Has(files, *name+".json")
	if (hasPartsPath || isBesideOriginal) && r.index().hadOtherFileName(*name, base) {
		return base
	}
	return *name
}

func missingData(stem string, isPart bool) error {
	if isPart {
		return fault.Malformed("its data, %q, is missing; to drop the whole tensor, "+
			"delete %q and the files of all its parts", stem+".bin", path.Dir(stem)+".json")
	}
	return fault.Malformed("its data, %q, is missing; if you moved or deleted that, do the same with the sidecar",
		stem+".bin")
}

func (r *reader) data(stem string, s *sidecar.Sidecar, hasData bool) (part tensor.Part, err error) {
	part = tensor.Part{DType: s.Type(), Shape: s.Shape}
	if s.Error != "" {
		if s.NBytes != nil {
			part.Size = *s.NBytes
		}
		part.Err = s.Err()
		if hasData { // a mount serves no .bin for it, so the user has supplied one
			if file, err := r.folder.File(stem + ".bin"); err == nil && file.Size() > 0 {
				part.Size = file.Size()
				part.Err = fmt.Errorf(`%w; to use its .bin, delete the key "error"`, part.Err)
			}
		}
		return part, nil
	}
	if part.Size, err = sidecar.SizeOf(part.DType, part.Shape, s.NBytes); err != nil {
		return part, r.inFile(stem+".json", err)
	}
	part.Length = part.Size
	part.File, err = sidecar.OpenData(r.folder, stem, &part)
	return part, err
}
