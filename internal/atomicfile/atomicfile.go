// Package atomicfile writes a file that appears whole or not at all.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

var errNotRegular = errors.New("not a regular file")

// Draft is a finished file under a hidden name beside its place.
type Draft struct{ hidden, path string }

// Prepare writes content for path, as far as the disk. If it fails, it leaves nothing.
func Prepare(path string, content io.WriterTo) (Draft, error) {
	dir, _ := filepath.Split(path) // not cleaned, as ".." may follow a link
	d := Draft{dir + ".tensorfs-" + rand.Text() + ".tmp", path}
	mode := fs.FileMode(0o666)
	if old, err := os.Stat(path); err == nil {
		if !old.Mode().IsRegular() { // a rename would take the place of a device or a pipe
			return d, &fs.PathError{Op: "write", Path: path, Err: errNotRegular}
		}
		mode = old.Mode().Perm() // a private file stays private
	}
	file, err := os.OpenFile(d.hidden, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return d, d.rename(err)
	}
	if _, err = content.WriteTo(&eager{file: file}); err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		d.Discard()
	}
	return d, d.rename(err)
}

// rename makes an error speak of the path that the user knows.
func (d Draft) rename(err error) error {
	if about, ok := errors.AsType[*fs.PathError](err); ok && about.Path == d.hidden {
		return &fs.PathError{Op: "write", Path: d.path, Err: about.Err}
	}
	return err
}

// Publish gives the draft its name. Unless replace is set, it fails if that is taken.
func (d Draft) Publish(replace bool) error {
	var err error = unix.EINVAL
	if !replace {
		err = unix.Renameat2(unix.AT_FDCWD, d.hidden, unix.AT_FDCWD, d.path, unix.RENAME_NOREPLACE)
	}
	if errors.Is(err, unix.EINVAL) { // NFS has no such flag
		if _, missing := os.Lstat(d.path); replace || missing != nil {
			err = unix.Rename(d.hidden, d.path)
		} else {
			err = unix.EEXIST
		}
	}
	if err != nil {
		d.Discard()
		return &fs.PathError{Op: "write", Path: d.path, Err: err}
	}
	return nil
}

// Discard removes a draft that has not been published.
func (d Draft) Discard() { _ = os.Remove(d.hidden) }

// Write puts content at path, in place of what is there.
func Write(path string, content io.WriterTo) error {
	draft, err := Prepare(path, content)
	if err != nil {
		return err
	}
	return draft.Publish(true)
}

// eager has the disk write while the program does, so that little is left for the final sync.
type eager struct {
	file             *os.File
	written, flushed int64
}

func (w *eager) Write(p []byte) (int, error) {
	const step = 16 << 20
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.flushed >= step {
		_ = unix.SyncFileRange(int(w.file.Fd()), w.flushed, w.written-w.flushed, unix.SYNC_FILE_RANGE_WRITE) // Sync has the last word
		w.flushed = w.written
	}
	return n, err
}
