package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source/flight"
)

// A backend is where a folder's files come from: the disk, memory or a server.
// Paths in it are relative and use slashes.
type backend interface {
	// path returns a path as the user would write it.
	path(relative string) string
	// list returns the names of the files and of the folders in a folder, each sorted.
	list(relative string) (files, folders []string, err error)
	// open opens a file, whose Name is to be name. Its errors do not name the file: the caller does.
	open(relative, name string) (ownedFile, error)
	// up returns the folder above and this one's name in it, or no name if there is none.
	up() (parent backend, name string)
	// abandon makes all reads fail from now on, those that wait for a server too.
	abandon()
}

// An ownedFile is a File as its Folder sees it.
type ownedFile interface {
	File
	io.Closer
	// headersRead says that reads are for data from now on.
	// boundaries gives the offsets at which a file's tensors begin and end.
	headersRead(boundaries func(tensor.File) []int64)
}

// Folder is the folder that a model's files are in, and owns those that are open.
type Folder struct {
	backend backend
	inside  string  // the subfolder of backend that was entered: empty, or with its final slash
	given   *Folder // the top of backend, once a subfolder was entered
	prefix  string  // of its files' names

	byName *flight.Group[string, ownedFile] // those who ask for one file do not hold up those who ask for others

	mu    sync.Mutex
	files []ownedFile
	owned []*Folder // parents and subfolders, which are closed with this one
}

func newFolder(b backend) *Folder { return &Folder{backend: b, byName: newFileTable()} }

// newFileTable remembers every outcome, so that a name stands for one version of one file.
func newFileTable() *flight.Group[string, ownedFile] {
	return &flight.Group[string, ownedFile]{Keep: func(error) bool { return true }}
}

var _ tensor.Folder = (*Folder)(nil)

// Path returns where the file of that name is, as the user would write it.
func (d *Folder) Path(name string) string { return d.backend.path(d.inside + name) }

// List returns the names of the files and of the folders in a subfolder, or in "", each sorted.
func (d *Folder) List(subfolder string) (files, folders []string, err error) {
	return d.backend.list(d.inside + subfolder)
}

// Enter closes all files and makes d its subfolder.
func (d *Folder) Enter(subfolder string) error {
	d.inside += subfolder + "/"
	d.given = newFolder(d.backend)
	d.byName = newFileTable()
	return d.closeFiles()
}

// Given returns the folder that the user gave, which d owns, and the path from it that d has entered.
func (d *Folder) Given() (given *Folder, entered string) {
	return cmp.Or(d.given, d), strings.TrimSuffix(d.inside, "/")
}

// Parent returns the folder above, which d owns, and d's name in it, which is "" if there is none.
// Unless d has entered a subfolder, that lies outside what the user gave.
func (d *Folder) Parent() (parent *Folder, name string) {
	parent = newFolder(d.backend)
	parent.inside, name = path.Split(strings.TrimSuffix(d.inside, "/"))
	if name == "" {
		parent.backend, name = d.backend.up()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.owned = append(d.owned, parent)
	return parent, name
}

// Sub returns a subfolder, which d owns.
// Its files are named by their paths from d, as a model tells its files apart by name.
func (d *Folder) Sub(name string) *Folder {
	sub := newFolder(d.backend)
	sub.inside = d.inside + name + "/"
	sub.prefix = d.prefix + name + "/"
	d.mu.Lock()
	defer d.mu.Unlock()
	d.owned = append(d.owned, sub)
	return sub
}

// IsLink reports whether name is a symlink, whether or not that leads anywhere.
func (d *Folder) IsLink(name string) bool {
	if _, local := d.backend.(disk); !local {
		return false
	}
	_, err := os.Readlink(d.Path(name))
	return err == nil
}

// Open implements [tensor.Folder]. Its errors name the file.
func (d *Folder) Open(name string) (tensor.File, error) {
	if name == "" || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), "..") {
		const problem = "which is not a relative path inside the model's folder"
		return nil, fault.Malformed("it names the file %q, %s", name, problem)
	}
	file, err := d.File(path.Clean(name))
	if err != nil {
		return nil, fmt.Errorf("it needs the file %q: %w", d.Path(name), err)
	}
	return file, nil
}

// File opens a file that the user chose. Its errors do not name the file: the caller does.
func (d *Folder) File(name string) (File, error) {
	call, isNew := d.byName.Join(name)
	if isNew {
		var file ownedFile
		err := fault.Catch("the opening of a file", func() (err error) { // others may be waiting for the call
			file, err = d.backend.open(d.inside+name, d.prefix+name)
			return err
		})
		if err == nil {
			d.mu.Lock()
			d.files = append(d.files, file)
			d.mu.Unlock()
		}
		call.Finish(file, err)
	}
	return call.Wait(context.Background()) // opening ends with the backend's own context
}

// OpenAll opens files that a model names, side by side, as each may be a request to a server.
// It returns the error of the first that fails.
func (d *Folder) OpenAll(names []string) ([]tensor.File, error) {
	files := make([]tensor.File, len(names))
	return files, parallel.Each(len(names), min(64, Descriptors()), func(i int) (err error) {
		files[i], err = d.Open(names[i])
		return err
	})
}

// Opened returns the files that are open.
func (d *Folder) Opened() []File {
	d.mu.Lock()
	defer d.mu.Unlock()
	files := make([]File, len(d.files))
	for i, file := range d.files {
		files[i] = file
	}
	return files
}

// HeadersRead turns readahead on for the files opened so far, which hold these parts. stored may be nil.
// No file may be being opened.
func (d *Folder) HeadersRead(stored iter.Seq[*tensor.Part]) {
	all := sync.OnceValue(func() map[tensor.File][]int64 {
		boundaries := map[tensor.File][]int64{}
		if stored != nil {
			for part := range stored {
				boundaries[part.File] = append(boundaries[part.File], part.Offset, part.Offset+part.Length)
			}
		}
		return boundaries
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, file := range d.files {
		file.headersRead(func(file tensor.File) []int64 { return all()[file] })
	}
}

// Abandon makes every read fail, so that a parser at work ends soon. It may be called at any time.
func (d *Folder) Abandon() { d.backend.abandon() }

// Close closes every file. Slices of their mappings must no longer be used.
func (d *Folder) Close() error {
	err := d.closeFiles()
	if d.given != nil {
		err = errors.Join(err, d.given.closeFiles())
	}
	if connected, ok := d.backend.(io.Closer); ok {
		err = errors.Join(err, connected.Close())
	}
	return err
}

func (d *Folder) closeFiles() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var errs []error
	for _, file := range d.files {
		errs = append(errs, file.Close())
	}
	for _, other := range d.owned {
		errs = append(errs, other.closeFiles())
	}
	d.files = nil
	d.owned = nil
	return errors.Join(errs...)
}
