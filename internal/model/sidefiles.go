package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// WeightsName is the name that the weights have among the side files, whatever their loader.
const WeightsName = "model.safetensors"

// A SideFile is something that a loader is given beside the weights, such as config.json.
type SideFile struct {
	// Path is clean and relative, and leads through no other side file that is not a folder.
	Path string
	Kind SideKind
	// A Stored one has one of these.
	File tensor.File
	Err  error
	// Note is for whoever is given the file to load. It stays when a later step replaces the file.
	Note string
}

// SideKind says what a side file is.
type SideKind uint8

// The kinds of side file.
const (
	Stored  SideKind = iota // the bytes of a file
	Weights                 // the model as a safetensors file, under a further name
	Folder                  // listed so that it exists even when it is empty
	Removed                 // in a [Change], takes the file of that path away
)

// Beside finds a model's side files.
type Beside interface {
	// SideFiles returns them all, sorted by path. That takes dozens of requests if the model is remote.
	SideFiles() []SideFile
	// SideFile returns the one at the top of the folder that has that name.
	SideFile(name string) (_ SideFile, found bool)
}

// beside is what was found, under what steps have put.
type beside struct {
	found Beside
	put   map[string]SideFile
}

func (b *beside) with(found Beside, put []SideFile) *beside {
	changed := &beside{found, map[string]SideFile{}}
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

// SideFiles implements [Beside].
func (m *Model) SideFiles() (all []SideFile) {
	if m.beside.found != nil {
		all = slices.Clone(m.beside.found.SideFiles())
	}
	all = slices.DeleteFunc(all, func(file SideFile) bool { return m.beside.put[file.Path].Path != "" })
	all = slices.DeleteFunc(slices.AppendSeq(all, maps.Values(m.beside.put)), func(file SideFile) bool { return file.Kind == Removed })
	slices.SortFunc(all, func(a, b SideFile) int { return strings.Compare(a.Path, b.Path) })
	return all
}

// SideFile implements [Beside].
func (m *Model) SideFile(name string) (_ SideFile, found bool) {
	if file, isPut := m.beside.put[name]; isPut || m.beside.found == nil {
		return file, isPut && file.Kind != Removed
	}
	return m.beside.found.SideFile(name)
}

// Part returns the bytes of a Stored side file.
func (f SideFile) Part() *tensor.Part {
	part := &tensor.Part{DType: tensor.Uint8, File: f.File, Err: f.Err}
	if f.Err == nil {
		part.Shape, part.Length, part.Size = tensor.Shape{f.File.Size()}, f.File.Size(), f.File.Size()
	}
	return part
}
