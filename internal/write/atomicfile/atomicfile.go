// Package atomicfile writes files that appear whole or not at all.
//
// A file is written as a draft without a name (O_TMPFILE), which vanishes with
// its process. A draft has a hidden name only if the file system has no such
// files, if descriptors run short, or for the instant before it replaces a
// file. [Batch.Sweep] removes the hidden files of processes that were killed.
package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"tensorfs/internal/sys"
)

var errNotRegular = errors.New("not a regular file")

// Batch holds drafts for files in or below one folder.
type Batch struct {
	Folder string // as [Folder] gives it
	// Task, if set, names the work that this batch does beside other batches, which may be on other machines.
	Task string

	drafts    []*Draft
	claim     claim
	namedOnly bool // the folder cannot have files without a name
}

// Draft is a finished file that does not have its name yet.
type Draft struct {
	batch   *Batch
	path    string
	unnamed *os.File // nil once it has a name
	hidden  string
}

// Folder returns the start of path that a sibling's name is added to: "./" at least.
// It is not cleaned, as ".." may follow a link.
func Folder(path string) string {
	if dir, _ := filepath.Split(path); dir != "" {
		return dir
	}
	return "./"
}

// Prepare writes content to a draft for path, and syncs it to the disk.
func (b *Batch) Prepare(path string, content func(io.Writer) error) (*Draft, error) {
	d := &Draft{batch: b, path: path}
	mode := fs.FileMode(0o666)
	switch old, err := os.Stat(path); {
	case errors.Is(err, unix.ENAMETOOLONG):
		return nil, d.failure(err)
	case err == nil && !old.Mode().IsRegular(): // a rename would replace a device or a pipe
		return nil, d.failure(errNotRegular)
	case err == nil:
		mode = old.Mode().Perm() // a private file stays private
	}
	b.drafts = append(b.drafts, d)
	file, err := d.create(mode)
	if err != nil {
		return nil, d.failure(err)
	}
	if err = content(&Writer{file: file}); err == nil {
		err = file.Sync()
	}
	if d.unnamed == nil {
		closeErr := file.Close()
		if err == nil {
			err = closeErr
		}
	} else if err == nil && areDescriptorsScarce(file) {
		return d, d.failure(d.hide())
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok && pathErr.Path == file.Name() {
		err = d.failure(pathErr)
	}
	return d, err
}

// PrepareLink drafts a symlink.
func (b *Batch) PrepareLink(path, target string) (_ *Draft, err error) {
	d := &Draft{batch: b, path: path}
	b.drafts = append(b.drafts, d)
	if d.hidden, err = b.newName(); err == nil {
		err = unix.Symlink(target, d.hidden)
	}
	return d, d.failure(err)
}

func (b *Batch) newName() (string, error) { return b.claim.newName(b.Folder + prefixOf(b.Task)) }

func (d *Draft) create(mode fs.FileMode) (file *os.File, err error) {
	if !d.batch.namedOnly {
		if file, err = sys.CreateUnnamed(d.batch.Folder, mode); err == nil {
			d.unnamed = file
			return file, nil
		}
		d.batch.namedOnly = true
	}
	if d.hidden, err = d.batch.newName(); err != nil {
		return nil, err
	}
	return os.OpenFile(d.hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
}

// areDescriptorsScarce reports whether half of the process's descriptors are taken.
// The kernel gives out the lowest free one.
func areDescriptorsScarce(file *os.File) bool {
	var limit unix.Rlimit
	return unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil || uint64(file.Fd()) >= limit.Cur/2
}

func (d *Draft) link(path string) error {
	err := sys.LinkUnnamed(d.unnamed, path)
	if err == nil {
		d.unnamed.Close()
		d.unnamed = nil
	}
	return err
}

// hide gives an unnamed draft a hidden name, which frees its descriptor.
func (d *Draft) hide() (err error) {
	if d.hidden, err = d.batch.newName(); err != nil {
		return err
	}
	return d.link(d.hidden)
}

// failure makes an error speak of the path that the user knows.
func (d *Draft) failure(err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return &fs.PathError{Op: "write", Path: d.path, Err: err}
}

// Publish gives the draft its name. Unless replace is set, it fails if that is taken.
func (d *Draft) Publish(replace bool) error {
	if d.unnamed != nil {
		err := d.link(d.path)
		if !replace || !errors.Is(err, unix.EEXIST) {
			return d.failure(err)
		}
		if err := d.hide(); err != nil { // only a rename can replace a file
			return d.failure(err)
		}
	}
	rename := sys.RenameNoReplace
	if replace {
		rename = unix.Rename
	}
	err := rename(d.hidden, d.path)
	if err == nil {
		d.hidden = ""
		d.batch.claim.countPublished()
	}
	return d.failure(err)
}

// Close discards the drafts that were not published.
func (b *Batch) Close() {
	for _, d := range b.drafts {
		if d.unnamed != nil {
			d.unnamed.Close()
		}
		if d.hidden != "" {
			os.Remove(d.hidden)
		}
	}
	b.claim.release()
}

// swept holds the folders that [Write] has swept, so that it lists each only once.
var swept sync.Map

// Write puts content at path, and replaces what is there.
func Write(path string, content io.WriterTo) error {
	batch := Batch{Folder: Folder(path)}
	defer batch.Close()
	if _, done := swept.LoadOrStore(batch.Folder, true); !done {
		batch.Sweep()
	}
	draft, err := batch.Prepare(path, func(w io.Writer) error {
		_, err := content.WriteTo(w)
		return err
	})
	if err != nil {
		return err
	}
	return draft.Publish(true)
}
