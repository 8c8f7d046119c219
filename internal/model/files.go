package model

import (
	"tensorfs/formats/tensor"
	"tensorfs/internal/source"
)

// Files returns the files that the model and those that it was derived from are read from, each once.
func (m *Model) Files() []source.File {
	var files []source.File
	seen := map[tensor.File]bool{}
	var previous source.File // most tensors lie in the same file as the one before
	add := func(file tensor.File) {
		stored, isStored := file.(source.File)
		if !isStored || stored == previous {
			return
		}
		previous = stored
		if !seen[file] {
			seen[file] = true
			files = append(files, stored)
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
			add(m.header.Tensors[i].Parts[j].File)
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
