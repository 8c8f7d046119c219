package companion

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/loaders"
)

// A model that needs trust_remote_code names its own Python classes under the key auto_map of its configs.
// The files of those classes, and the files that they import, belong in the loader's folder. They are never run.

const (
	autoMapKey = "auto_map"
	codeSuffix = ".py"

	// maxCodeFiles bounds the Python files that one config leads to, and maxCodePaths the paths that are tried for
	// them.
	maxCodeFiles = 64
	maxCodePaths = 1024
)

// configsWithCode are the files in which transformers looks for an auto_map.
var configsWithCode = []string{
	modelConfig, tokenizerConfig, "preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json",
}

// relativeImport matches "from .module import" and "from . import a, b". Imports from a parent package do not match.
var relativeImport = lazy.Regexp(
	`(?m)^[ \t]*from[ \t]+\.(?:([^.\s]\S*)[ \t]+import\b|[ \t]*import[ \t]*(\([^)]*\)|.*))`)

// importedName matches the name that starts each item of an import's list.
var importedName = lazy.Regexp(`(?m)(?:^|[(,])\s*(\w+)`)

func isCode(name string) bool { return strings.HasSuffix(name, codeSuffix) }

// addCode adds the Python files that the configs in dir name. A config whose files cannot be given becomes unreadable.
func (f *finder) addCode(found fileSet, dir string) {
	for _, name := range configsWithCode {
		file, isFound := found[path.Join(dir, name)]
		if !isFound || file.Err != nil {
			continue
		}
		text, err := config.ReadText(file.File)
		if err != nil || !bytes.Contains(text, []byte(autoMapKey)) {
			continue // whoever reads the config meets that error too
		}
		settings, _ := config.Parse(text) // a damaged config names nothing
		if err := f.addClasses(found, file.Path, classesIn(settings, maxConfigDepth)); err != nil {
			found[file.Path] = model.SideFile{Path: file.Path, Err: err}
		}
	}
}

// maxConfigDepth is how many levels of nested configs are searched, such as a processor's image_processor.
const maxConfigDepth = 3

// classesIn returns the "module.Class" references in the auto_map of a config and of the configs within it.
func classesIn(settings *config.Object, depth int) (classes []string) {
	var autoMap any
	_ = settings.Get(autoMapKey, &autoMap) // anything can be read as that
	classes = stringsIn(autoMap)
	for _, key := range settings.Keys() {
		if inner := settings.Object(key); inner != nil && depth > 1 {
			classes = append(classes, classesIn(inner, depth-1)...)
		}
	}
	return classes
}

// stringsIn flattens a JSON value. A tokenizer has a list of classes, and an image processor may have an object.
func stringsIn(value any) (texts []string) {
	switch value := value.(type) {
	case string:
		texts = append(texts, value)
	case []any:
		for _, item := range value {
			texts = append(texts, stringsIn(item)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			texts = append(texts, stringsIn(value[key])...)
		}
	}
	return texts
}

// addClasses adds the files of the classes that the config at configPath names, and all that those import.
// On an error it adds none.
func (f *finder) addClasses(found fileSet, configPath string, classes []string) error {
	dir, _ := path.Split(configPath)
	var pending []string
	for _, class := range classes {
		dot := strings.LastIndexByte(class, '.')
		if dot < 0 || strings.Contains(class, "--") { // "owner/name--module.Class" is fetched from that repository
			continue
		}
		file, isSafe := codePath(dir, class[:dot])
		if !isSafe {
			return fault.Malformed("%s names the class %.100q, which is not in a plain file of the model's folder",
				f.folder.Path(configPath), class)
		}
		pending = append(pending, file)
	}
	code, tried := fileSet{}, map[string]bool{}
	for len(pending) > 0 {
		batch := takeUntried(pending, tried)
		if len(tried) > maxCodePaths {
			return f.tooMuchCode(configPath)
		}
		opened := f.open("", batch)
		maps.Copy(code, opened)
		if len(code) > maxCodeFiles {
			return f.tooMuchCode(configPath)
		}
		pending = nil
		for _, file := range opened.sorted() {
			imported, err := importsOf(file)
			if err != nil {
				code[file.Path] = model.SideFile{Path: file.Path, Err: err}
			}
			pending = append(pending, imported...)
		}
	}
	for _, file := range code {
		file.IsTokenizerCode = path.Base(configPath) == tokenizerConfig || found[file.Path].IsTokenizerCode
		found[file.Path] = file
	}
	return nil
}

func (f *finder) tooMuchCode(configPath string) error {
	return fault.Unsupported("%s leads to more than %d Python files", f.folder.Path(configPath), maxCodeFiles)
}

// takeUntried returns the paths that are not in tried yet, and adds them to it.
func takeUntried(paths []string, tried map[string]bool) (untried []string) {
	for _, name := range paths {
		if !tried[name] {
			tried[name] = true
			untried = append(untried, name)
		}
	}
	return untried
}

// codePath returns the file of a Python module, which is named relative to dir.
func codePath(dir, module string) (_ string, isSafe bool) {
	folder, name := path.Split(module)
	dir, isSafe = subfolder(dir, folder)
	if !isSafe || !loaders.IsPlainName(name) {
		return "", false
	}
	return loaders.SafePath(dir, name+codeSuffix)
}

// importsOf returns the paths at which the relative imports of a Python file may be. Unsafe ones are left out.
func importsOf(file model.SideFile) (paths []string, _ error) {
	if file.Err != nil {
		return nil, file.Err
	}
	text, err := config.ReadText(file.File)
	if err != nil {
		return nil, err
	}
	dir, _ := path.Split(file.Path)
	for _, match := range relativeImport().FindAllSubmatch(text, -1) {
		modules := []string{strings.ReplaceAll(string(match[1]), ".", "/")}
		for _, name := range importedName().FindAllSubmatch(match[2], -1) {
			modules = append(modules, string(name[1]))
		}
		for _, module := range modules {
			for _, form := range []string{module, module + "/__init__"} {
				if imported, isSafe := codePath(dir, form); isSafe {
					paths = append(paths, imported)
				}
			}
		}
	}
	return paths, nil
}
