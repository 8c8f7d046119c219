package writable

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/tree"
)

// Info describes a file or a folder.
type Info struct {
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
}

// A place is what a path has.
type place struct {
	own  fs.FileInfo // of the overlay's file or folder, or nil
	node tree.Node   // the source's, if from is set
	from string      // the path that it has in the source
}

func (d *Folder) locate(at string) (p place, err error) {
	if IsReserved(at) {
		return p, unix.EPERM
	}
	if entry := d.journal.At(at); !entry.Removed {
		var found bool
		if p.node, found = d.paths.Find(cmp.Or(entry.From, at)); found {
			p.from = cmp.Or(entry.From, at)
		}
	}
	if p.own, err = os.Stat(d.dir + "/" + at); p.from != "" && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) {
		return place{nil, p.node, p.from}, nil
	}
	return p, err
}

func (d *Folder) isFolder(p place) bool {
	if p.own != nil {
		return p.own.IsDir()
	}
	return d.paths.Kind(p.node) == tree.Folder
}

func (d *Folder) infoOf(p place) Info {
	switch {
	case p.own != nil:
		return Info{p.own.Mode(), p.own.Size(), p.own.ModTime()}
	case d.isFolder(p):
		return Info{fs.ModeDir | 0o755, 0, d.base.ModTime()}
	}
	return Info{0o644, d.paths.Size(p.node), d.base.ModTime()}
}

// Stat describes a path.
func (d *Folder) Stat(at string) (Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.open[at]; f != nil {
		return f.info()
	}
	p, err := d.locate(at)
	if err != nil {
		return Info{}, err
	}
	return d.infoOf(p), nil
}

// An Entry is a name in a folder.
type Entry struct {
	Name     string
	IsFolder bool
}

// List returns a folder's entries, sorted by name.
func (d *Folder) List(folder string) ([]Entry, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.list(folder)
}

func (d *Folder) list(folder string) (entries []Entry, err error) {
	p, err := d.locate(folder)
	if err != nil {
		return nil, err
	}
	if p.own != nil {
		own, err := os.ReadDir(d.dir + "/" + folder)
		if err != nil {
			return nil, err
		}
		for _, entry := range own {
			isFolder := entry.IsDir()
			if entry.Type() == fs.ModeSymlink {
				info, err := os.Stat(d.dir + "/" + folder + "/" + entry.Name())
				isFolder = err == nil && info.IsDir()
			}
			entries = append(entries, Entry{entry.Name(), isFolder})
		}
	}
	for name := range d.journal.MovedInto(folder) {
		entries = append(entries, Entry{Name: name})
	}
	if p.from == folder && d.paths.Kind(p.node) == tree.Folder {
		for name, node := range d.paths.List(p.node, 0) {
			if !d.journal.At(path.Join(folder, name)).Hides() {
				entries = append(entries, Entry{name, d.paths.Kind(node) == tree.Folder})
			}
		}
	}
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return folder == "." && IsReserved(e.Name) })
	slices.SortStableFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Name == b.Name }), nil
}

// makeParent readies the overlay for something new at a path.
func (d *Folder) makeParent(at string) error {
	if err := d.journal.Settle(); err != nil {
		return err
	}
	return d.root.MkdirAll(path.Dir(at), 0o755)
}

// prepareNew fails unless something new may be made at a path, and readies the overlay for it.
func (d *Folder) prepareNew(at string) error {
	switch _, err := d.locate(at); {
	case err == nil:
		return unix.EEXIST
	case !errors.Is(err, unix.ENOENT):
		return err
	}
	return d.makeParent(at)
}

// Mkdir makes a folder.
func (d *Folder) Mkdir(at string, mode fs.FileMode) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.prepareNew(at); err != nil {
		return err
	}
	if err := d.root.Mkdir(at, mode); err != nil {
		return err
	}
	return d.root.Chmod(at, mode) // the caller's umask counts, and not the server's
}

// SetAttributes gives a folder a mode or a time, where they are not nil.
func (d *Folder) SetAttributes(at string, mode *fs.FileMode, modified *time.Time) error {
	if IsReserved(at) {
		return unix.EPERM
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.makeParent(at + "/inner")
	if err == nil && mode != nil {
		err = d.root.Chmod(at, *mode)
	}
	if err == nil && modified != nil {
		err = d.root.Chtimes(at, time.Time{}, *modified)
	}
	return err
}

// Sync puts a path's name on the disk, with the folders above it and the journal.
func (d *Folder) Sync(at string) error {
	for ; ; at = path.Dir(at) {
		if folder, err := os.OpenFile(d.dir+"/"+at, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
			if err := errors.Join(folder.Sync(), folder.Close()); err != nil {
				return err
			}
		}
		if at == "." {
			return d.journal.Sync()
		}
	}
}
