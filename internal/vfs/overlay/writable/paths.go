package writable

import (
	"cmp"
	"context"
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

// A location says where the file or folder at a path comes from.
type location struct {
	own  fs.FileInfo // of the overlay's file or folder, or nil
	from string      // the path that it has in the source, or ""
	node tree.Node   // at from
}

func (d *Folder) diskPath(at string) string { return d.dir + "/" + at }

// locate needs d.mu, as do the other unexported methods in this file.
func (d *Folder) locate(at string) (loc location, err error) {
	if IsReserved(at) {
		return loc, unix.EPERM
	}
	if record := d.journal.At(at); !record.Removed {
		from := cmp.Or(record.From, at)
		if node, found := d.paths.Find(from); found {
			loc = location{from: from, node: node}
		}
	}
	loc.own, err = os.Stat(d.diskPath(at))
	if loc.from != "" && (errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)) {
		return loc, nil
	}
	return loc, err
}

func (d *Folder) isFolder(loc location) bool {
	if loc.own != nil {
		return loc.own.IsDir()
	}
	return d.paths.Kind(loc.node) == tree.Folder
}

func (d *Folder) infoOf(at string, loc location) Info {
	switch {
	case loc.own != nil:
		return Info{Mode: loc.own.Mode(), Size: loc.own.Size(), ModTime: loc.own.ModTime()}
	case d.isFolder(loc):
		return Info{Mode: fs.ModeDir | 0o755, ModTime: d.base.ModTime()}
	}
	return Info{Mode: 0o644, Size: d.paths.Size(loc.node), ModTime: d.sourceModTime(at, loc)}
}

// sourceModTime gives the source's time only to a file that has the bytes which the source stores at its path.
// Otherwise rsync would take it for a copy that it has made before.
func (d *Folder) sourceModTime(at string, loc location) time.Time {
	if loc.from != at {
		return cmp.Or(d.movedAt[at], d.started)
	}
	isChanged := d.base.IsChanged()
	if position, isOfTensor := d.paths.TensorAt(loc.node); isOfTensor {
		isChanged = d.base.IsTensorChanged(position)
	}
	if isChanged {
		return d.started
	}
	return d.base.ModTime()
}

// Stat describes a path.
func (d *Folder) Stat(at string) (Info, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.open[at]; f != nil {
		return f.info()
	}
	loc, err := d.locate(at)
	if err != nil {
		return Info{}, err
	}
	return d.infoOf(at, loc), nil
}

// A DirEntry is a name in a folder.
type DirEntry struct {
	Name     string
	IsFolder bool
}

// List returns a folder's entries, sorted by name.
func (d *Folder) List(folder string) ([]DirEntry, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.list(folder)
}

func (d *Folder) list(folder string) (entries []DirEntry, err error) {
	loc, err := d.locate(folder)
	if err == nil && loc.own != nil {
		entries, err = d.listOwn(folder)
	}
	if err != nil {
		return nil, err
	}
	for name := range d.journal.MovedInto(folder) {
		entries = append(entries, DirEntry{Name: name})
	}
	if loc.from == folder && d.paths.Kind(loc.node) == tree.Folder {
		for name, node := range d.paths.List(loc.node, 0) {
			if !d.journal.At(path.Join(folder, name)).Hides() {
				entries = append(entries, DirEntry{Name: name, IsFolder: d.paths.Kind(node) == tree.Folder})
			}
		}
	}
	entries = slices.DeleteFunc(entries, func(e DirEntry) bool { return folder == "." && IsReserved(e.Name) })
	// The sort is stable, so of entries with one name the overlay's own is kept.
	slices.SortStableFunc(entries, func(a, b DirEntry) int { return strings.Compare(a.Name, b.Name) })
	return slices.CompactFunc(entries, func(a, b DirEntry) bool { return a.Name == b.Name }), nil
}

func (d *Folder) listOwn(folder string) (entries []DirEntry, err error) {
	own, err := os.ReadDir(d.diskPath(folder))
	for _, entry := range own {
		isFolder := entry.IsDir()
		if entry.Type() == fs.ModeSymlink {
			info, err := os.Stat(d.diskPath(folder + "/" + entry.Name()))
			isFolder = err == nil && info.IsDir()
		}
		entries = append(entries, DirEntry{Name: entry.Name(), IsFolder: isFolder})
	}
	return entries, err
}

// makeFolder gives the overlay a folder, and readies the journal for something new in it.
func (d *Folder) makeFolder(folder string) error {
	if err := d.journal.Settle(); err != nil {
		return err
	}
	return d.root.MkdirAll(folder, 0o755)
}

func (d *Folder) makeParent(at string) error { return d.makeFolder(path.Dir(at)) }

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
	err := d.makeFolder(at)
	if err == nil && mode != nil {
		err = d.root.Chmod(at, *mode)
	}
	if err == nil && modified != nil {
		err = d.root.Chtimes(at, time.Time{}, *modified)
	}
	return err
}

// Sync puts the names in a folder on the disk, with the folders above it and the journal.
func (d *Folder) Sync(ctx context.Context, folder string) error {
	if err := awaitClosed(ctx, d.allWriters()); err != nil {
		return err
	}
	return d.syncNames(folder)
}

// syncNames needs no lock.
func (d *Folder) syncNames(folder string) error {
	for ; ; folder = path.Dir(folder) {
		if opened, err := os.OpenFile(d.diskPath(folder), os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
			err = errors.Join(opened.Sync(), opened.Close())
			if err != nil {
				return err
			}
		}
		if folder == "." {
			return d.journal.Sync()
		}
	}
}
