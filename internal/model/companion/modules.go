package companion

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/loaders"
)

// maxModules also ends a walk through a folder that links to itself.
const maxModules = 64

// A module is a stage of a sentence-transformers model, as modules.json or a router lists it.
type module struct{ Path, Type string }

// A moduleWalk adds the folders of modules to found.
type moduleWalk struct {
	*finder
	found fileSet
	// modelFolder is the folder that the model was read from, and modelFiles is what a loader needs there.
	modelFolder string
	modelFiles  fileSet
	count       int
}

// addModules adds the subfolders that modules.json names.
func (f *finder) addModules(found fileSet) {
	if found.has(modulesConfig) {
		(&moduleWalk{finder: f, found: found}).run()
	}
}

// addModulesAround is addModules for a model that was found in the subfolder modelFolder of the folder that the user
// gave.
func (f *finder) addModulesAround(found fileSet, modelFolder string) {
	if top := f.open("", []string{modulesConfig, sentenceConfig, routerConfig}); top.has(modulesConfig) {
		w := moduleWalk{finder: f, found: found, modelFolder: modelFolder, modelFiles: maps.Clone(found)}
		w.modelFiles[model.WeightsName] = model.SideFile{Path: model.WeightsName, Kind: model.Weights}
		maps.Copy(found, top)
		w.run()
	}
}

// run makes modules.json unreadable if a module cannot be given. Without that
// file, the loader would make up a model of its own.
func (w *moduleWalk) run() {
	var modules []module
	err := w.decode(w.found[modulesConfig], &modules)
	err = cmp.Or(err, w.visitAll("", modulesConfig, modules))
	if err == nil {
		err = w.addClasses(w.found, modulesConfig, ownClasses(modules))
	}
	if err != nil {
		w.found[modulesConfig] = model.SideFile{Path: modulesConfig, Err: err}
	}
}

// ownClasses returns the classes that the model may bring along, as "module.Class".
func ownClasses(modules []module) (classes []string) {
	for _, m := range modules {
		if strings.Count(m.Type, ".") == 1 {
			classes = append(classes, m.Type)
		}
	}
	return classes
}

// visitAll visits the modules that the file list, in dir, names.
func (w *moduleWalk) visitAll(dir, list string, modules []module) (first error) {
	for _, m := range modules {
		w.count++
		if w.count > maxModules {
			return cmp.Or(first, fault.Unsupported("%s leads to more than %d modules",
				w.folder.Path(modulesConfig), maxModules))
		}
		if sub, ok := subfolder(dir, m.Path); ok {
			first = cmp.Or(first, w.visit(sub, m.Type))
		} else {
			first = cmp.Or(first, fault.Malformed("%s names %.100q, which is not a plain subfolder of the model's "+
				"folder", w.folder.Path(list), m.Path))
		}
	}
	return first
}

// subfolder joins a path from a model's file to dir, if it is safe, and no name in it may also be that of a file.
func subfolder(dir, named string) (_ string, isSafe bool) {
	joined, isSafe := loaders.SafePath(dir, named)
	names := strings.Split(named, "/")
	return joined, isSafe && !slices.ContainsFunc(names, isFileName) && !slices.ContainsFunc(names, isCode)
}

func (w *moduleWalk) visit(dir, class string) error {
	isRouter := strings.HasSuffix(class, ".Router") || strings.HasSuffix(class, ".Asym")
	if dir != "" {
		if err := w.addFolder(dir); err != nil {
			return err
		}
	} else if w.modelFolder != "" && !isRouter {
		return fault.Malformed("%s wants weights beside it, but those that were found are in %s",
			w.folder.Path(modulesConfig), w.modelFolder)
	}
	list := path.Join(dir, routerConfig)
	if !w.found.has(list) && isRouter {
		list = path.Join(dir, modelConfig) // as older versions save it
	}
	if !w.found.has(list) {
		return nil
	}
	var router struct{ Types map[string]string }
	if err := w.decode(w.found[list], &router); err != nil {
		return err
	}
	var routes []module
	for _, name := range slices.Sorted(maps.Keys(router.Types)) {
		routes = append(routes, module{Path: name, Type: router.Types[name]})
	}
	return w.visitAll(dir, list, routes)
}

func (w *moduleWalk) addFolder(dir string) error {
	w.found[dir] = model.SideFile{Path: dir, Kind: model.Folder}
	if dir == w.modelFolder {
		for _, file := range w.modelFiles {
			file.Path = path.Join(dir, file.Path)
			w.found[file.Path] = file
		}
		return nil
	}
	files := w.configs(dir)
	weights, err := w.storedWeights(dir, files[path.Join(dir, modelConfig)])
	maps.Copy(files, weights)
	err = cmp.Or(err, files.firstError())
	if err == nil {
		maps.Copy(w.found, files)
	}
	return err
}
