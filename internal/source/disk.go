package source

import (
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"

	"tensorfs/internal/lazy"
)

// disk is a backend for a folder of this machine.
type disk struct {
	prefix    string // as the user gave it: empty, or with its final slash
	mapped    bool
	abandoned *atomic.Bool
}

var hubCommit = lazy.Regexp(`^[0-9a-f]+\s*$`)

// Locate returns the folder that source is or lies in, and in the second case
// the file's name. A symlink is not resolved first: in the Hugging Face cache,
// a file's siblings stand beside the link and not beside its target.
func Locate(source string, mapped bool) (folder *Folder, name string, err error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, "", errors.Unwrap(err)
	}
	prefix, name := path.Split(source)
	if info.IsDir() {
		prefix = strings.TrimSuffix(source, "/") + "/"
		name = ""
		// A repository in the Hugging Face cache stands for its current snapshot.
		if commit := mainCommit(prefix); commit != "" {
			prefix += "snapshots/" + commit + "/"
		}
	}
	return newFolder(disk{prefix: prefix, mapped: mapped, abandoned: new(atomic.Bool)}), name, nil
}

// mainCommit returns the commit that a repository's refs/main names, or "". Its path has a final slash.
func mainCommit(repository string) string {
	file, _, err := openRegular(repository + "refs/main")
	if err != nil {
		return ""
	}
	defer file.Close()
	const maxBytes = 1 << 10
	text, err := io.ReadAll(io.LimitReader(file, maxBytes))
	if err != nil || !hubCommit().Match(text) {
		return ""
	}
	return strings.TrimSpace(string(text))
}

func (d disk) path(relative string) string { return d.prefix + relative }

func (d disk) list(relative string) (files, folders []string, err error) {
	entries, err := os.ReadDir(d.path(path.Clean(relative)))
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	for _, entry := range entries {
		isFolder := entry.IsDir()
		if entry.Type()&os.ModeSymlink != 0 {
			info, err := os.Stat(d.path(path.Join(relative, entry.Name())))
			isFolder = err == nil && info.IsDir()
		}
		if isFolder {
			folders = append(folders, entry.Name())
		} else {
			files = append(files, entry.Name())
		}
	}
	return files, folders, nil
}

func (d disk) open(relative, name string) (ownedFile, error) {
	return openLocal(name, d.path(relative), d)
}

func (d disk) up() (parent backend, name string) {
	absolute, _ := filepath.Abs(d.prefix + ".")
	resolved, _ := filepath.EvalSymlinks(absolute) // a link to a checkpoint need not lie in its run's folder
	d.prefix, name = path.Split(resolved)
	return d, name
}

func (d disk) abandon() { d.abandoned.Store(true) }
