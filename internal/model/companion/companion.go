// Package companion finds what a loader such as transformers, sentence-transformers,
// PEFT or diffusers needs in a model's folder besides the weights.
//
// Loaders take a missing file for a choice of defaults. So a file that is there
// but cannot be given stays an entry, with an error.
package companion

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/model/loaders"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
)

// A fileSet holds side files by their paths.
type fileSet map[string]model.SideFile

func (e fileSet) has(path string) bool { return e[path].Path != "" }

func (e fileSet) sorted() []model.SideFile {
	return slices.SortedFunc(maps.Values(e), func(a, b model.SideFile) int { return strings.Compare(a.Path, b.Path) })
}

func (e fileSet) firstError() (err error) {
	for _, entry := range e.sorted() {
		err = cmp.Or(err, entry.Err)
	}
	return err
}

// Of returns the loader's folder of a model that was read from the file main in folder.
// [model.WeightsName] at its top is left implied.
func Of(folder *source.Folder, main string, tensors []tensor.Tensor, isCheckpoint bool) model.Beside {
	namedAsAdapter, homes := hasAdapterNames(tensors), func() []home { return nil }
	if isCheckpoint {
		homes = sync.OnceValue(func() []home { return trainersHomes(folder) })
	}
	return beside{folder, homes, sync.OnceValue(func() []model.SideFile { return find(folder, homes(), main, namedAsAdapter) })}
}

type beside struct {
	folder *source.Folder
	homes  func() []home
	all    func() []model.SideFile
}

func (b beside) SideFiles() []model.SideFile { return b.all() }

func (b beside) SideFile(name string) (model.SideFile, bool) {
	file, found := (&finder{folder: b.folder}).open("", []string{name})[name]
	if !found {
		file, found = fromHomes(b.homes(), name)
	}
	return withoutWeightsKey(file), found
}

func find(folder *source.Folder, homes []home, main string, namedAsAdapter bool) []model.SideFile {
	f := &finder{folder: folder}
	found := f.configs("")
	addHomes(found, homes)
	found.dropWeightsKey("")
	f.nameWeights(found, main, namedAsAdapter)
	given, entered := folder.Given()
	if entered == "" || found.has(modulesConfig) {
		f.addModules(found)
	} else {
		around := &finder{folder: given}
		if around.addModulesAround(found, entered); !found.has(modulesConfig) {
			around.addPipelineAround(found, entered)
		}
	}
	given.HeadersRead(nil)
	folder.HeadersRead(nil)
	return found.sorted()
}

type finder struct {
	folder *source.Folder
	// A store that may not be listed refuses what is not there. Once it has called
	// a file missing, its refusals are known to be about files that exist.
	tellsMissing bool
	listed       map[string][]string // the files of the folders in which one was refused
}

// open returns those of the named files that are in dir. It lists nothing, as not every folder can be listed.
func (f *finder) open(dir string, names []string) fileSet {
	tried := make([]model.SideFile, len(names))
	_ = parallel.Each(len(names), 64, func(i int) error {
		entry := &tried[i]
		entry.Path = path.Join(dir, names[i])
		entry.File, entry.Err = f.folder.Open(entry.Path)
		return nil // most are missing, which must not stop the rest
	})
	f.tellsMissing = f.tellsMissing || slices.ContainsFunc(tried, func(e model.SideFile) bool { return errors.Is(e.Err, fs.ErrNotExist) })
	found := fileSet{}
	for _, entry := range tried {
		if !f.isAbsent(entry) {
			found[entry.Path] = entry
		}
	}
	return found
}

func (f *finder) isAbsent(entry model.SideFile) bool {
	return errors.Is(entry.Err, fs.ErrNotExist) && !f.folder.IsLink(entry.Path) ||
		errors.Is(entry.Err, syscall.ENOTDIR) ||
		errors.Is(entry.Err, fs.ErrPermission) && !f.tellsMissing && !f.isListed(entry.Path)
}

func (f *finder) isListed(at string) bool {
	dir, name := path.Split(at)
	if _, isKnown := f.listed[dir]; !isKnown {
		if f.listed == nil {
			f.listed = map[string][]string{}
		}
		f.listed[dir], _, _ = f.folder.List(dir) // not every folder can be listed
	}
	return slices.Contains(f.listed[dir], name)
}

// configs returns the config, tokenizer and template files of the model or module in dir.
func (f *finder) configs(dir string) fileSet {
	found := f.open(dir, slices.Concat(configNames, tokenizerNames))
	maps.Copy(found, f.templates(path.Join(dir, templateFolder)))
	for _, config := range f.open(dir, extraTokenizerConfigs) {
		found[config.Path] = config
		if config.Err == nil {
			maps.Copy(found, f.open(path.Dir(config.Path), tokenizerNames))
		}
	}
	f.addCode(found, dir)
	return found
}

func (f *finder) templates(dir string) fileSet {
	names, _, err := f.folder.List(dir)
	if err != nil {
		names = slices.Clone(usualTemplates)
	}
	return f.open(dir, slices.DeleteFunc(names, func(name string) bool { return !loaders.IsPlainName(name) || path.Ext(name) != ".jinja" }))
}

// decode reads a Stored entry as JSON.
func (f *finder) decode(entry model.SideFile, into any) error {
	const largest = 64 << 20 // an index of shards can run to megabytes
	if entry.Err != nil {
		return entry.Err
	}
	if err := json.NewDecoder(io.NewSectionReader(entry.File, 0, min(entry.File.Size(), largest))).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", f.folder.Path(entry.Path), err)
	}
	return nil
}
