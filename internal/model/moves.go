package model

import (
	"os"
	"path"
	"slices"
	"strings"
)

// A copiedIndex is where the mount had each tensor and part, before the copy was edited.
type copiedIndex struct {
	paths     map[string][]string // by name, which may repeat
	partPaths map[string][]string
	names     map[string]string // of tensors, by path
	nested    bool              // the mount had --nest
}

type indexEntry struct {
	Name, Path string
	Parts      map[string]indexEntry
}

func (r *treeReader) readCopiedIndex() *copiedIndex {
	index := &copiedIndex{paths: map[string][]string{}, partPaths: map[string][]string{}, names: map[string]string{}}
	var listed struct{ Tensors []indexEntry }
	if err := readJSON(r.folder.Path(treeIndex), &listed); err != nil {
		if !os.IsNotExist(err) {
			r.note("%v; so files that were moved keep the names in their sidecars", r.about(treeIndex, err))
		}
		return index
	}
	for _, entry := range listed.Tensors {
		if entry.Path == "" {
			continue
		}
		index.paths[entry.Name], index.names[entry.Path] = append(index.paths[entry.Name], entry.Path), entry.Name
		index.nested = index.nested || entry.Path != entry.Name && entry.Path == strings.ReplaceAll(entry.Name, ".", "/")
		for name, part := range entry.Parts {
			index.partPaths[name] = append(index.partPaths[name], part.Path)
		}
	}
	return index
}

// nameAt returns the name of the tensor at stem, whose sidecar says name.
func (r *treeReader) nameAt(stem, name string) string {
	x := r.index()
	origins := x.paths[name]
	listed, isListed := x.names[stem]
	if len(origins) == 0 && !isListed {
		origins = x.partPaths[name] // a part that was taken out of its tensor
	}
	switch {
	case len(origins) == 0 || isListed && listed == name:
		return name
	case isListed:
		r.replaced = append(r.replaced, listed)
		return listed
	case !x.nested:
		return stem
	case strings.ReplaceAll(name, ".", "/") != origins[0]:
		return dotted(stem)
	}
	// A folder of a nested tree stands for a dot or for a slash. The ends of the path that did not change tell which.
	old, renamed := origins[0], []byte(dotted(stem))
	for i := 0; i < min(len(old), len(stem)) && old[i] == stem[i]; i++ {
		renamed[i] = name[i]
	}
	for i := 1; i <= min(len(old), len(stem)) && old[len(old)-i] == stem[len(stem)-i]; i++ {
		renamed[len(stem)-i] = name[len(name)-i]
	}
	return string(renamed)
}

// hadOtherFileName reports whether the mount had that name, but never in a file called base.
func (x *copiedIndex) hadOtherFileName(name, base string) bool {
	origins := slices.Concat(x.paths[name], x.partPaths[name])
	return len(origins) > 0 && !slices.ContainsFunc(origins, func(origin string) bool { return path.Base(origin) == base })
}

func dotted(stem string) string { return strings.ReplaceAll(stem, "/", ".") }
