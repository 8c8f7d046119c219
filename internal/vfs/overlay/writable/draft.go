package writable

import (
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path"

	"tensorfs/internal/sys"
	"tensorfs/internal/vfs/overlay"
)

// maxCheckedJSON is the largest JSON draft that is parsed to see whether it is complete.
const maxCheckedJSON = 1 << 20

// A draft is a copy or a rewrite, as the package comment describes them. The lock of its file guards it,
// and the methods in this file need that lock.
type draft struct {
	hiddenFile
	isRewrite bool
	reserved  int64 // how many bytes have their disk space, whatever the size
	written   rangeSet
}

// A rollback can take back a rewrite that was published because it looked complete, while its writer is still open.
// A tensor that is being rewritten at a larger size passes its old size on the way.
type rollback struct {
	draft      *draft
	previous   hiddenFile // the own file that the draft has replaced, if there was one
	isReadOnly bool       // of previous
	moves      int        // of the file when it was published
}

func (d *Folder) newDraft(mode fs.FileMode, size int64) (*draft, error) {
	hidden, isReserved, err := d.createHidden(mode, size)
	if err != nil {
		return nil, err
	}
	created := &draft{hiddenFile: hidden}
	if isReserved {
		created.reserved = size
	}
	return created, nil
}

// isComplete reports whether the draft has no unwritten range, and holds all that its path calls for.
func (f *file) isComplete() bool {
	info, err := f.draft.Stat()
	if err != nil || !f.draft.written.covers(info.Size()) {
		return false
	}
	d := f.folder
	d.mu.Lock()
	at := f.path
	expected, isKnown := d.expectedSize(at)
	d.mu.Unlock()
	switch {
	case isKnown:
		return info.Size() == expected
	case path.Ext(at) == ".json" && info.Size() <= maxCheckedJSON:
		text, err := io.ReadAll(io.NewSectionReader(f.draft, 0, info.Size()))
		return err == nil && json.Valid(text)
	}
	return !overlay.IsEdit(at) && info.Size() > 0 // the model does not depend on it
}

// publishIfComplete is for a moment at which the writers may or may not have finished.
func (f *file) publishIfComplete() error {
	if !f.isDirty || f.draft != nil && !f.isComplete() {
		return nil
	}
	// A rename can reach the disk before the data. A power failure must not lose a file that was synced earlier.
	if f.draft != nil && (f.own != nil || !f.draft.isRewrite) {
		if err := f.draft.Sync(); err != nil {
			return f.fail(err)
		}
	}
	return f.publish(f.isBeingRewritten(nil))
}

// publish makes the model show what has been written. If that fails, so do the draft's writers.
func (f *file) publish(mayRollBack bool) error {
	if !f.isDirty {
		return nil
	}
	d := f.folder
	var err error
	if f.draft != nil {
		err = f.draft.releaseSurplus()
	}
	d.mu.Lock()
	if err == nil && f.draft != nil {
		err = f.install(mayRollBack)
	}
	if err == nil {
		d.changed(f.path)
	}
	d.mu.Unlock()
	if err != nil {
		return f.fail(err)
	}
	f.isDirty = false
	return nil
}

// releaseSurplus frees the space that was reserved past the draft's end.
func (n *draft) releaseSurplus() error {
	info, err := n.Stat()
	if err != nil || n.reserved <= info.Size() {
		return err
	}
	n.reserved = info.Size()
	if err := n.Truncate(info.Size()); err != nil {
		return err
	}
	_ = sys.SetModTime(n.File, info.ModTime()) // its writer may have set it, as cp -p does
	return nil
}

// install gives the draft the file's path. It needs folder.mu too.
func (f *file) install(mayRollBack bool) error {
	d := f.folder
	undo := &rollback{draft: f.draft, previous: hiddenFile{File: f.own}, isReadOnly: f.isReadOnly, moves: f.moves}
	if f.path == "" {
		mayRollBack = false
		_ = d.root.Remove(f.draft.name)
	} else {
		if err := d.makeParent(f.path); err != nil {
			return err
		}
		if err := d.preserve(f.path); err != nil {
			return err
		}
		mayRollBack = mayRollBack && overlay.IsEdit(f.path)
		if mayRollBack && f.own != nil {
			undo.previous.name = newHiddenName()
			linkErr := d.root.Link(f.path, undo.previous.name) // not every file system has links
			mayRollBack = linkErr == nil
		}
		if err := d.root.Rename(f.draft.name, f.path); err != nil {
			_ = d.root.Remove(undo.previous.name)
			return err
		}
	}
	f.own = f.draft.File
	f.isReadOnly = false
	f.draft = nil
	f.rollback = undo
	if !mayRollBack {
		f.confirm()
	}
	return nil
}

// confirm makes the last publication final.
func (f *file) confirm() {
	if f.rollback != nil && f.rollback.previous.File != nil {
		f.folder.removeHidden(f.rollback.previous)
	}
	f.rollback = nil
}

// rollBack turns the published rewrite into a draft again, and gives the path what it had before.
// If that cannot be done, the rewrite goes on in place.
func (f *file) rollBack() {
	d := f.folder
	d.mu.Lock()
	defer d.mu.Unlock()
	undo := f.rollback
	if undo.moves != f.moves || d.restore(f.path, undo) != nil {
		f.confirm()
		return
	}
	f.rollback = nil
	f.draft = undo.draft
	f.own = undo.previous.File
	f.isReadOnly = undo.isReadOnly
	f.isDirty = true
	d.changed(f.path)
}

func (d *Folder) restore(at string, undo *rollback) error {
	if undo.previous.File == nil {
		return d.root.Rename(at, undo.draft.name)
	}
	if err := d.root.Link(at, undo.draft.name); err != nil {
		return err
	}
	err := d.root.Rename(undo.previous.name, at)
	if err != nil {
		_ = d.root.Remove(undo.draft.name)
	}
	return err
}

// discard removes the draft, if there is one.
func (f *file) discard() {
	discarded := f.draft
	if discarded == nil {
		return
	}
	f.folder.mu.Lock()
	f.draft = nil
	f.folder.mu.Unlock()
	f.isDirty = false
	f.folder.removeHidden(discarded.hiddenFile)
}

// fail discards the draft, and returns err, which all of its writers get from now on.
func (f *file) fail(err error) error {
	f.folder.mu.Lock()
	for h := range f.writers {
		h.failure = err
		f.removeWriter(h)
	}
	f.folder.mu.Unlock()
	f.discard()
	return err
}

// resize is called before h changes the file's size. It gives the new bytes their disk space.
// Those from holeEnd on are about to be written.
func (f *file) resize(h *Handle, size, newSize, holeEnd int64) error {
	if f.rollback != nil && f.rollback.draft == h.began {
		f.rollBack()
	}
	start := size
	if f.draft != nil {
		start = max(start, f.draft.reserved)
	}
	if !h.isEdit { // as in a plain folder, a write to such a file may use the disk up
		newSize = holeEnd
	}
	isReserved, err := reserve(f.current(), start, newSize)
	if err == nil && !isReserved {
		err = writeZeros(f.current(), start, holeEnd)
	}
	if err != nil {
		_ = f.current().Truncate(size) // frees what was allocated before the failure
	}
	return err
}

// sizeOf returns the size of an open file.
func sizeOf(file *os.File) (int64, error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
