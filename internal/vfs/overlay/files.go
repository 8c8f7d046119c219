package overlay

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"tensorfs/internal/model"
	"tensorfs/internal/model/companion"
	"tensorfs/internal/model/config"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/tree"
)

// IsEdit reports whether a file at that path may change the model. An overlay's other files are ignored.
func IsEdit(at string) bool { return isTensorFile(at) || companion.IsConfigOrTokenizer(path.Base(at)) }

func isTensorFile(at string) bool { return path.Ext(at) == ".bin" || path.Ext(at) == ".json" }

func stemOf(at string) string { return strings.TrimSuffix(at, path.Ext(at)) }

// list gathers the files in and below dir, which is empty or has its final slash.
func (e *editor) list(dir string) error {
	files, folders, err := e.folder.List(dir)
	if err != nil {
		return sidecar.InFile(e.folder, dir, err)
	}
	for _, name := range files {
		if IsEdit(name) && !sidecar.IsMacNote(name, files, folders) {
			e.files[dir+name] = true
		}
	}
	for _, name := range folders {
		switch {
		case name == sidecar.NotebookBackups:
		case e.isForeignLink(dir + name):
			e.note(dir+name, "not read, since it is a link and the source has no such folder")
		default:
			if err := e.list(dir + name + "/"); err != nil {
				return err
			}
		}
	}
	return nil
}

// isForeignLink reports whether a folder of the overlay is a symlink at a path where the source has no folder.
func (e *editor) isForeignLink(folder string) bool {
	info, err := os.Lstat(e.folder.Path(folder))
	if err != nil || info.Mode()&fs.ModeSymlink == 0 {
		return false
	}
	return !slices.ContainsFunc(e.layouts, func(paths *tree.Tree) bool { return paths.HasFolder(folder) })
}

// stems returns, sorted, the stems that the overlay has files or a description for.
func (e *editor) stems() (stems []string) {
	for at := range e.files {
		if isTensorFile(at) && at != sidecar.IndexName && at != sidecar.MetadataName {
			stems = append(stems, stemOf(at))
		}
	}
	for at, record := range e.journal.All {
		if record.Was != nil && e.isOwnerFolder(at) {
			stems = append(stems, at)
		}
	}
	slices.Sort(stems)
	return slices.Compact(stems)
}

// isSideFile reports whether a file of the overlay is for loaders, as config.json is, and not a tensor's sidecar.
// In a subfolder it can only replace a file that the model has.
func (e *editor) isSideFile(at string) bool {
	if !companion.IsConfigOrTokenizer(path.Base(at)) || e.moved[at] != "" {
		return false
	}
	if isTensorFile(at) {
		_, isSidecar := e.find(stemOf(at))
		if isSidecar || e.files[stemOf(at)+".bin"] {
			return false
		}
	}
	return path.Dir(at) == "." || e.base.sidePaths()[at]
}

// takeSideFiles removes the side files from e.files, and returns them.
func (e *editor) takeSideFiles() (taken []model.SideFile, err error) {
	for _, at := range slices.Sorted(maps.Keys(e.files)) {
		if !e.isSideFile(at) {
			continue
		}
		delete(e.files, at)
		file, err := e.openSideFile(at)
		err = sidecar.InFile(e.folder, at, err)
		if err != nil && !e.isLenient {
			return nil, err
		}
		taken = append(taken, model.SideFile{Path: at, Kind: model.Stored, File: file, Err: err})
	}
	return taken, nil
}

func (e *editor) openSideFile(at string) (source.File, error) {
	if path.Base(at) == config.Name {
		text, err := e.text(at)
		if err == nil {
			_, err = config.Parse(text)
		}
		if err != nil {
			return nil, err
		}
	}
	return e.openFile(at)
}
