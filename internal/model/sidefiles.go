package model

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
)

// WeightsName is the name that the weights have among the side files, whatever their loader.
const WeightsName = "model.safetensors"

// A SideFile is something that a loader is given beside the weights, such as config.json.
type SideFile struct {
	// Path is clean and relative, and leads through no other side file that is not a folder.
	Path string
	Kind SideKind
	// Component, if Weights have one, limits them to that component of a pipeline, without its name in front.
	Component string
	// A Stored side file has either its File, or the Err that reading it gives.
	File tensor.File
	Err  error
	// IsTokenizerCode marks a Python file that the tokenizer needs.
	IsTokenizerCode bool
	// Note is for whoever is given the file to load. It stays when a later transform replaces the file.
	Note string
}

// SideKind says what a side file is.
type SideKind uint8

// The kinds of side file.
const (
	Stored  SideKind = iota // the bytes of a file
	Weights                 // the model as a safetensors file, under a further name
	Folder                  // listed so that it exists even when it is empty
	// Removed in a [Change] deletes that file or folder. In a [SideFileSet], it keeps transforms from adding the file.
	Removed
)

// SideFileSet finds a model's side files.
type SideFileSet interface {
	// SideFiles returns them all, sorted by path. That takes dozens of requests if the model is remote.
	SideFiles() []SideFile
	// SideFile returns the config at that path.
	SideFile(name string) (_ SideFile, found bool)
}

// editedSideFiles is the side files that were found, and the changes that transforms have made to them.
type editedSideFiles struct {
	found SideFileSet
	put   map[string]SideFile
}

func (b *editedSideFiles) with(found SideFileSet, put []SideFile) *editedSideFiles {
	changed := &editedSideFiles{found: found, put: map[string]SideFile{}}
	if found == nil {
		changed.found = b.found
		maps.Copy(changed.put, b.put)
	}
	for _, file := range put {
		file.Note = cmp.Or(file.Note, changed.put[file.Path].Note)
		changed.put[file.Path] = file
	}
	return changed
}

// SideFiles implements [SideFileSet].
func (m *Model) SideFiles() []SideFile {
	found := map[string]SideFile{}
	// The weights may show in subfolders too, and the changes to their configs must follow them there.
	weightFolders := []string{"."}
	if m.sideFiles.found != nil {
		for _, file := range m.sideFiles.found.SideFiles() {
			found[file.Path] = file
			if file.Kind == Weights && file.Component == "" && path.Base(file.Path) == WeightsName {
				weightFolders = append(weightFolders, path.Dir(file.Path))
			}
		}
	}
	kept := maps.Clone(found)
	for _, folder := range weightFolders {
		// In this order, a folder is removed before its new files come.
		for _, name := range slices.Sorted(maps.Keys(m.sideFiles.put)) {
			file := m.sideFiles.put[name]
			file.Path = path.Join(folder, name)
			if file.Kind == Removed {
				maps.DeleteFunc(kept, func(at string, _ SideFile) bool { return strings.HasPrefix(at, file.Path+"/") })
			}
			if found[file.Path].Kind != Removed {
				kept[file.Path] = file
			}
		}
	}
	m.fitComponents(kept)
	maps.DeleteFunc(kept, func(_ string, file SideFile) bool { return file.Kind == Removed })
	return slices.SortedFunc(maps.Values(kept), func(a, b SideFile) int { return strings.Compare(a.Path, b.Path) })
}

// Put returns the side files that transforms have added, replaced or removed.
func (m *Model) Put() map[string]SideFile { return m.sideFiles.put }

// SidePaths returns where the side files that were found are, also those that transforms have replaced or removed.
func (m *Model) SidePaths() (paths []string) {
	if m.sideFiles.found != nil {
		for _, file := range m.sideFiles.found.SideFiles() {
			if stored, ok := file.File.(source.File); ok {
				paths = append(paths, stored.Path())
			}
		}
	}
	return paths
}

// SideFile implements [SideFileSet].
func (m *Model) SideFile(name string) (_ SideFile, found bool) {
	if file, isPut := m.sideFiles.put[name]; isPut || m.sideFiles.found == nil {
		return file, isPut && file.Kind != Removed
	}
	return m.sideFiles.found.SideFile(name)
}

// Part returns the bytes of a Stored side file.
func (f SideFile) Part() *tensor.Part {
	part := &tensor.Part{DType: tensor.Uint8, File: f.File, Err: f.Err}
	if f.Err == nil {
		size := f.File.Size()
		part.Shape = tensor.Shape{size}
		part.Length, part.Size = size, size
	}
	return part
}
