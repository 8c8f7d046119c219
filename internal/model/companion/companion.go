// Package companion finds what a loader such as transformers, sentence-transformers,
// PEFT or diffusers needs in a model's folder besides the weights.
//
// Loaders take a missing file for a choice of defaults. So a file that is there
// but cannot be given is still listed, with an error.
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

func (s fileSet) has(path string) bool { return s[path].Path != "" }

func (s fileSet) sorted() []model.SideFile {
	return slices.SortedFunc(maps.Values(s), func(a, b model.SideFile) int { return strings.Compare(a.Path, b.Path) })
}

func (s fileSet) firstError() (err error) {
	for _, file := range s.sorted() {
		err = cmp.Or(err, file.Err)
	}
	return err
}

// Of returns the loader's folder of a model that was read from the file main in folder.
// [model.WeightsName] at its top is left implied.
func Of(folder *source.Folder, main string, tensors []tensor.Tensor, isCheckpoint bool) model.SideFileSet {
	namedAsAdapter := hasAdapterNames(tensors)
	further := noTrainerFolders
	if isCheckpoint {
		further = sync.OnceValue(func() []trainerFolder { return trainerFolders(folder) })
	}
	all := sync.OnceValue(func() []model.SideFile { return find(folder, further(), main, namedAsAdapter) })
	return lazySideFiles{folder: folder, further: further, all: all}
}

func noTrainerFolders() []trainerFolder { return nil }

// lazySideFiles implements [model.SideFileSet]. It looks for nothing until it is asked.
type lazySideFiles struct {
	folder  *source.Folder
	further func() []trainerFolder
	all     func() []model.SideFile
}

func (b lazySideFiles) SideFiles() []model.SideFile { return b.all() }

func (b lazySideFiles) SideFile(name string) (model.SideFile, bool) {
	file, found := (&finder{folder: b.folder}).open("", []string{name})[name]
	if !found {
		file, found = findInTrainerFolders(b.further(), name)
	}
	return withoutWeightsKey(file), found
}

func find(folder *source.Folder, further []trainerFolder, main string, namedAsAdapter bool) []model.SideFile {
	f := &finder{folder: folder}
	found := f.configs("")
	addFromTrainerFolders(found, further)
	found.dropWeightsKey("")
	f.nameWeights(found, main, namedAsAdapter)
	given, entered := folder.Given()
	if entered == "" || found.has(modulesConfig) {
		f.addModules(found)
	} else {
		around := &finder{folder: given}
		around.addModulesAround(found, entered)
		if !found.has(modulesConfig) {
			around.addPipelineAround(found, entered)
		}
	}
	given.HeadersRead(nil)
	folder.HeadersRead(nil)
	return found.sorted()
}

// A finder opens the side files in a folder.
type finder struct {
	folder *source.Folder
	// A store that may not be listed refuses what is not there. Once it has called
	// a file missing, its refusals are known to be about files that exist.
	reportsMissing bool
	listed         map[string][]string // the files of the folders in which one was refused
}

// open returns those of the named files that are in dir. It lists nothing, as not every folder can be listed.
func (f *finder) open(dir string, names []string) fileSet {
	tried := make([]model.SideFile, len(names))
	_ = parallel.Each(len(names), 64, func(i int) error {
		file := &tried[i]
		file.Path = path.Join(dir, names[i])
		file.File, file.Err = f.folder.Open(file.Path)
		return nil // most are missing, which must not stop the rest
	})
	isMissing := func(file model.SideFile) bool { return errors.Is(file.Err, fs.ErrNotExist) }
	f.reportsMissing = f.reportsMissing || slices.ContainsFunc(tried, isMissing)
	found := fileSet{}
	for _, file := range tried {
		if !f.isAbsent(file) {
			found[file.Path] = file
		}
	}
	return found
}

func (f *finder) isAbsent(file model.SideFile) bool {
	return errors.Is(file.Err, fs.ErrNotExist) && !f.folder.IsLink(file.Path) ||
		errors.Is(file.Err, syscall.ENOTDIR) ||
		errors.Is(file.Err, fs.ErrPermission) && !f.reportsMissing && !f.isListed(file.Path)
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
	isOther := func(name string) bool { return !loaders.IsPlainName(name) || path.Ext(name) != ".jinja" }
	return f.open(dir, slices.DeleteFunc(names, isOther))
}

// decode reads a Stored file as JSON.
func (f *finder) decode(file model.SideFile, into any) error {
	const maxBytes = 64 << 20 // an index of shards can run to megabytes
	if file.Err != nil {
		return file.Err
	}
	text := io.NewSectionReader(file.File, 0, min(file.File.Size(), maxBytes))
	if err := json.NewDecoder(text).Decode(into); err != nil {
		return fmt.Errorf("%s: %w", f.folder.Path(file.Path), err)
	}
	return nil
}
