package model

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/source"
)

// Files returns the files that the model and those that it was derived from are read from, each once.
func (m *Model) Files() []source.File {
	var files []source.File
	seen := map[tensor.File]bool{}
	add := func(file tensor.File) {
		if stored, ok := file.(source.File); ok && !seen[file] {
			seen[file], files = true, append(files, stored)
		}
	}
	for _, file := range m.files {
		add(file)
	}
	for i := range m.header.Guarded {
		add(m.header.Guarded[i].File)
	}
	for i := range m.header.Tensors {
		for j := range m.header.Tensors[i].Parts {
			part := &m.header.Tensors[i].Parts[j]
			if add(part.File); array.IsComputed(part) {
				for stored := range array.Of(part).Extents {
					add(stored.File)
				}
			}
		}
	}
	return files
}

// Paths returns where the model's files are.
func (m *Model) Paths() (paths []string) {
	for _, file := range m.Files() {
		paths = append(paths, file.Path())
	}
	return paths
}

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
}

// SideKind says what a side file is.
type SideKind uint8

// The kinds of side file.
const (
	Stored  SideKind = iota // the bytes of a file
	Weights                 // the model as a safetensors file, under a further name
	Folder                  // listed so that it exists even when it is empty
)

// SideFiles returns the side files, sorted by path. The first call looks for
// them, which takes dozens of requests if the model is remote.
func (m *Model) SideFiles() []SideFile { return m.sideFiles() }
