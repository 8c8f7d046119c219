package source

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// Folder is the folder that a model's files are in, and owns those that are open.
type Folder struct {
	prefix string // as the user gave it: empty, or with its final slash
	mapped bool

	mu    sync.Mutex
	files map[string]*localFile
}

var _ tensor.Folder = (*Folder)(nil)

var hubCommit = regexp.MustCompile(`^[0-9a-f]+\s*$`)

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
		prefix, name = strings.TrimSuffix(source, "/")+"/", ""
		// A repository in the Hugging Face cache stands for its current snapshot.
		if commit, err := os.ReadFile(prefix + "refs/main"); err == nil && hubCommit.Match(commit) {
			prefix += "snapshots/" + strings.TrimSpace(string(commit)) + "/"
		}
	}
	return &Folder{prefix: prefix, mapped: mapped, files: map[string]*localFile{}}, name, nil
}

// Path returns where the file of that name is, as the user would write it.
func (d *Folder) Path(name string) string { return d.prefix + name }

// List returns the names of the files and of the folders in a subfolder, or in "", each sorted.
func (d *Folder) List(subfolder string) (files, folders []string, err error) {
	entries, err := os.ReadDir(d.Path(subfolder))
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	for _, entry := range entries {
		if info, err := os.Stat(d.Path(path.Join(subfolder, entry.Name()))); err == nil && info.IsDir() {
			folders = append(folders, entry.Name())
		} else {
			files = append(files, entry.Name())
		}
	}
	return files, folders, nil
}

// Enter closes all files and makes d its subfolder.
func (d *Folder) Enter(subfolder string) error {
	d.prefix += subfolder + "/"
	return d.Close()
}

// Open implements [tensor.Folder]. Its errors name the file.
func (d *Folder) Open(name string) (tensor.File, error) {
	if name == "" || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		return nil, fault.Malformed("it names the file %q, which is not a relative path inside the model's folder", name)
	}
	file, err := d.File(path.Clean(name))
	if err != nil {
		return nil, fmt.Errorf("it needs the file %q: %w", d.Path(name), err)
	}
	return file, nil
}

// File opens a file that the user chose. Its errors leave the naming to the caller.
func (d *Folder) File(name string) (File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if file, open := d.files[name]; open {
		return file, nil
	}
	file, err := openLocal(name, d.Path(name), d.mapped)
	if err != nil {
		return nil, err
	}
	// Readahead would pull in the tensor data that lies between headers.
	file.advise(unix.FADV_RANDOM)
	d.files[name] = file
	return file, nil
}

// HeadersRead turns readahead on for the files opened so far.
func (d *Folder) HeadersRead() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, file := range d.files {
		file.advise(unix.FADV_SEQUENTIAL)
	}
}

// Close closes every file. Slices of their mappings must no longer be used.
func (d *Folder) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, file := range d.files {
		errs = append(errs, file.Close())
	}
	clear(d.files)
	return errors.Join(errs...)
}
