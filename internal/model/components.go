package model

import (
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/names"
)

// PipelineIndex is the file that names the components of a diffusers pipeline.
const PipelineIndex = "model_index.json"

// Components returns those of a pipeline that were stored with weights, and nil for any other model.
func (m *Model) Components() []string { return m.origin.Components }

// OfComponent returns a header with just a component's tensors, under their whole names, and with its own metadata
// over the keys that belong to no component. The component "" is the whole model.
func OfComponent(header *tensor.Model, component string) *tensor.Model {
	if component == "" {
		return header
	}
	own := &tensor.Model{Format: header.Format, Tensors: tensorsOf(header.Tensors, component),
		Metadata: map[string]any{}}
	for key, value := range header.Metadata {
		if inner, isOwn := strings.CutPrefix(key, component+"/"); isOwn {
			own.Metadata[inner] = value
		} else if _, isTaken := own.Metadata[key]; !isTaken && !strings.Contains(key, "/") {
			own.Metadata[key] = value
		}
	}
	return own
}

func tensorsOf(sorted []tensor.Tensor, component string) []tensor.Tensor {
	start, _ := names.Search(sorted, component+"/")
	end, _ := names.Search(sorted, component+string('/'+1)) // the first name past that prefix
	return sorted[start:end:end]
}

// Component returns a component of a pipeline that no transform has changed, as it is when its own folder is opened.
// Closing it leaves m open.
func (m *Model) Component(name string) *Model {
	origin := m.origin
	folder := strings.TrimSuffix(strings.TrimSuffix(origin.Source, PipelineIndex), "/")
	origin.Source = folder + "/" + name
	origin.Components = nil
	header := OfComponent(m.header, name)
	header.Tensors = slices.Clone(header.Tensors)
	for i := range header.Tensors {
		header.Tensors[i].Name = header.Tensors[i].Name[len(name)+1:]
	}
	return New(origin, Change{Header: header, SideFiles: subfolder{SideFileSet: m, prefix: name + "/"}})
}

// A subfolder shows the side files under a prefix as those of a model of its own.
type subfolder struct {
	SideFileSet
	prefix string
}

func (s subfolder) SideFiles() (files []SideFile) {
	for _, file := range s.SideFileSet.SideFiles() {
		if inner, isInside := strings.CutPrefix(file.Path, s.prefix); isInside {
			file.Path = inner
			file.Component = ""
			files = append(files, file)
		}
	}
	return files
}

func (s subfolder) SideFile(name string) (SideFile, bool) {
	file, found := s.SideFileSet.SideFile(s.prefix + name)
	file.Path = name
	return file, found
}

// fitComponents adjusts a pipeline's side files to its tensors. A component that has none left loses its file of
// weights, and a tensor outside the components, which no loader would find, makes the index unreadable.
func (m *Model) fitComponents(files map[string]SideFile) {
	if m.Components() == nil {
		return
	}
	index := files[PipelineIndex]
	var emptied []string
	for path, file := range files {
		if file.Component != "" && len(tensorsOf(m.header.Tensors, file.Component)) == 0 {
			delete(files, path)
			emptied = append(emptied, file.Component)
		}
	}
	if emptied != nil {
		slices.Sort(emptied)
		index.Note = "the pipeline has no weights left for " + names.Some(emptied) +
			", so its loader must be given those components"
	}
	for i := 0; i < len(m.header.Tensors) && index.Err == nil; i++ {
		name := m.header.Tensors[i].Name
		component, _, isInside := strings.Cut(name, "/")
		if !isInside || !slices.Contains(m.Components(), component) {
			index.Err = fault.Misuse("tensor %.200q belongs to none of the pipeline's components (%s), "+
				"so only a single file can hold it", name, names.Some(m.Components()))
		}
	}
	files[PipelineIndex] = index
}
