package companion

import (
	"path"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/source"
)

// Borrow returns the change that gives m the config and tokenizer files of another folder, and none of its weights.
// name is the file in it that the user gave, if any. Files of m that have no counterpart there stay.
func Borrow(m *model.Model, folder *source.Folder, name string) (change model.Change, err error) {
	defer folder.HeadersRead(nil)
	f := &finder{folder: folder}
	found := fileSet{}
	if name != "" {
		file, err := folder.File(name)
		if err != nil {
			return change, err
		}
		found[modelConfig] = model.SideFile{Path: modelConfig, File: file}
	}
	switch {
	case name == "" || isFileName(name):
		found = f.configs("")
	case path.Ext(name) != ".json": // else a config under a name of its own, whose neighbours may be anything
		return change, fault.Misuse("give a folder, with a final slash if it is on a web server, or a config.json")
	}
	delete(found, adapterConfig)
	if _, hasModules := m.SideFile(modulesConfig); hasModules {
		delete(found, modulesConfig) // its own modules go with its weights
	}
	if len(found) == 0 {
		return change, fault.Misuse("it holds no config.json, nor any other config or tokenizer file")
	}
	f.addModules(found)
	for _, file := range found.sorted() {
		if isWeightsName(path.Base(file.Path)) || path.Ext(file.Path) == ".safetensors" {
			module := folder.Path(path.Dir(file.Path))
			change.Notes = model.Notes{"--config takes no weights, so sentence-transformers will miss those of " +
				module}
		} else if path.Base(file.Path) != adapterConfig {
			change.Put = append(change.Put, withoutWeightsKey(file))
		}
		if stored, ok := file.File.(source.File); ok {
			change.Files = append(change.Files, stored)
		}
	}
	if found.hasVocabulary() {
		change.Put = append(change.Put, found.otherTokenizerFiles()...)
	}
	return change, nil
}
