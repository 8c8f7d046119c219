package copied

import (
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/model/sidecar"
)

// An index is where the mount had each tensor and part, before the copy was edited.
type index struct {
	paths     map[string][]string // by name, which may repeat
	partPaths map[string][]string
	names     map[string]string // of tensors, by path
	nested    bool              // the mount had --nest
}

type indexRecord struct {
	Name, Path string
	Parts      map[string]indexRecord
}

func (r *reader) readIndex() *index {
	x := &index{paths: map[string][]string{}, partPaths: map[string][]string{}, names: map[string]string{}}
	var listed struct{ Tensors []indexRecord }
	if err := sidecar.ReadJSON(r.folder.Path(sidecar.IndexName), &listed); err != nil {
		if !os.IsNotExist(err) {
			r.notes.Addf("%v; so files that were moved keep the names in their sidecars",
				r.inFile(sidecar.IndexName, err))
		}
		return x
	}
	for _, record := range listed.Tensors {
		if record.Path == "" {
			continue
		}
		x.paths[record.Name] = append(x.paths[record.Name], record.Path)
		x.names[record.Path] = record.Name
		x.nested = x.nested || record.Path != record.Name && record.Path == strings.ReplaceAll(record.Name, ".", "/")
		for name, part := range record.Parts {
			x.partPaths[name] = append(x.partPaths[name], part.Path)
		}
	}
	return x
}

// nameAt returns the name of the tensor at stem, whose sidecar says name.
func (r *reader) nameAt(stem, name string) string {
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
		return sidecar.Dotted(stem)
	}
	// A folder of a nested tree stands for a dot or for a slash. The ends of the path that did not change tell which.
	old, renamed := origins[0], []byte(sidecar.Dotted(stem))
	for i := 0; i < min(len(old), len(stem)) && old[i] == stem[i]; i++ {
		renamed[i] = name[i]
	}
	for i := 1; i <= min(len(old), len(stem)) && old[len(old)-i] == stem[len(stem)-i]; i++ {
		renamed[len(stem)-i] = name[len(name)-i]
	}
	return string(renamed)
}

// hadOtherFileName reports whether the mount had that name, but never in a file called base.
func (x *index) hadOtherFileName(name, base string) bool {
	origins := slices.Concat(x.paths[name], x.partPaths[name])
	hasBase := func(origin string) bool { return path.Base(origin) == base }
	return len(origins) > 0 && !slices.ContainsFunc(origins, hasBase)
}
