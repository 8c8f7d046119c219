package companion

import (
	"maps"
	"path"
	"slices"
	"sync"

	"tensorfs/internal/model"
	"tensorfs/internal/model/pipeline"
	"tensorfs/internal/source"
)

// OfPipeline returns the loader's folder of the pipeline in folder.
func OfPipeline(folder *source.Folder, components []pipeline.Component) model.SideFileSet {
	find := func() []model.SideFile {
		defer folder.HeadersRead(nil)
		f := &finder{folder: folder}
		found := f.open("", []string{model.PipelineIndex})
		for _, c := range components {
			f.addComponent(found, c)
		}
		return found.sorted()
	}
	return lazySideFiles{folder: folder, further: noTrainerFolders, all: sync.OnceValue(find)}
}

func (f *finder) addComponent(found fileSet, c pipeline.Component) {
	maps.Copy(found, f.configs(c.Name))
	maps.Copy(found, f.open(c.Name, pipeline.Settings))
	if c.Library != "diffusers" && c.Library != "transformers" { // it may name a Python file in the component's folder
		class := c.Library + "." + c.Class
		// An error adds no file, and diffusers then names the one that is missing.
		_ = f.addClasses(found, path.Join(c.Name, modelConfig), []string{class})
	}
	if found.has(path.Join(c.Name, adapterConfig)) {
		maps.Copy(found, f.open(c.Name, adapterNames))
	}
	if c.Weights != "" {
		found.dropWeightsKey(c.Name)
		at := path.Join(c.Name, c.Weights)
		found[c.Name] = model.SideFile{Path: c.Name, Kind: model.Folder}
		found[at] = model.SideFile{Path: at, Kind: model.Weights, Component: c.Name}
	}
}

// addPipelineAround adds the rest of a pipeline that was opened as its only component with weights,
// which is in modelFolder.
func (f *finder) addPipelineAround(found fileSet, modelFolder string) {
	index := f.open("", []string{model.PipelineIndex})[model.PipelineIndex]
	if index.File == nil {
		return
	}
	components, _ := pipeline.Components(index.File) // the model loads without it
	if !slices.ContainsFunc(components, func(c pipeline.Component) bool { return c.Name == modelFolder }) {
		return
	}
	for _, file := range append(found.sorted(), model.SideFile{Path: model.WeightsName, Kind: model.Weights}) {
		file.Path = path.Join(modelFolder, file.Path)
		found[file.Path] = file
	}
	for _, c := range components {
		if c.Name != modelFolder {
			f.addComponent(found, c)
		}
	}
	found[index.Path] = index
}
