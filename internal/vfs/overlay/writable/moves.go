package writable

import (
	"context"
	"errors"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/internal/vfs/overlay/journal"
)

// Remove removes a file, or with isFolder an empty folder.
func (d *Folder) Remove(at string, isFolder bool) error {
	wasHeld, err := d.remove(at, isFolder)
	if wasHeld { // its space must be free now, unless a view of it is open
		d.expireSnapshots(0)
	}
	return err
}

func (d *Folder) remove(at string, isFolder bool) (wasHeld bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	loc, err := d.locate(at)
	if err != nil {
		return false, err
	}
	if err := d.checkRemovable(at, loc, isFolder); err != nil {
		return false, err
	}
	if err := d.preserve(at); err != nil {
		return false, err
	}
	change := journal.Change{Records: map[string]journal.Record{at: d.vacated(at)}}
	d.addRemoval(&change, at, loc)
	if err := d.journal.Commit(change); err != nil {
		return false, err
	}
	d.moveOpen(at, "")
	d.changed(at)
	return loc.own != nil && d.held.has(loc.own), nil
}

// addRemoval makes a change remove the overlay's own file or folder at a path, if there is one.
func (d *Folder) addRemoval(change *journal.Change, at string, loc location) {
	if loc.own != nil {
		change.Vanishing = at
		change.Act = func() error { return d.root.Remove(at) }
		change.FreesSpace = true
	}
}

func (d *Folder) checkRemovable(at string, loc location, isFolder bool) error {
	switch {
	case isFolder && !d.isFolder(loc):
		return unix.ENOTDIR
	case !isFolder && d.isFolder(loc):
		return unix.EISDIR
	case !isFolder:
		return nil
	}
	entries, err := d.list(at)
	if len(entries) > 0 {
		return unix.ENOTEMPTY
	}
	return err
}

// vacated returns the record of a path that has nothing any more. A .bin keeps its
// description, since some editors move a file aside and write a new one at its path.
func (d *Folder) vacated(at string) (record journal.Record) {
	_, record.Removed = d.paths.Find(at)
	if path.Ext(at) == ".bin" {
		record.Was = d.journal.At(at).Was
	}
	return record
}

// A renamePlan is all that one rename changes.
type renamePlan struct {
	records map[string]journal.Record
	files   map[string]string // each file that moves, to its new path
}

// Rename moves a file or a folder. Unless mayReplace is set, it fails if there is something at to.
func (d *Folder) Rename(ctx context.Context, from, to string, mayReplace bool) error {
	// A file that was closed must not replace another before it has its bytes.
	if err := awaitClosed(ctx, d.writersAt(from)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	source, err := d.locate(from)
	if err != nil {
		return err
	}
	target, err := d.locate(to)
	switch {
	case errors.Is(err, unix.ENOENT):
		return d.rename(from, to, source, location{})
	case err != nil:
		return err
	case !mayReplace:
		return unix.EEXIST
	case from == to:
		return nil
	}
	if err := d.checkRemovable(to, target, d.isFolder(source)); err != nil {
		return err
	}
	return d.rename(from, to, source, target)
}

func (d *Folder) rename(from, to string, source, target location) error {
	if err := d.makeParent(to); err != nil {
		return err
	}
	plan := renamePlan{records: map[string]journal.Record{}, files: map[string]string{}}
	if err := d.planMove(plan, from, to, source); err != nil {
		return err
	}
	for oldPath, newPath := range plan.files {
		if err := errors.Join(d.preserve(oldPath), d.preserve(newPath)); err != nil {
			return err
		}
	}
	change := journal.Change{Records: plan.records}
	if source.own == nil && !d.isFolder(source) {
		d.addRemoval(&change, to, target)
	} else {
		change.Vanishing = from
		change.Act = func() error {
			if target.own != nil && target.own.IsDir() { // it is empty, but Go will not replace it
				_ = d.root.Remove(to)
			}
			return d.root.Rename(from, to)
		}
	}
	if err := d.journal.Commit(change); err != nil {
		return err
	}
	for oldPath, newPath := range plan.files {
		delete(d.movedAt, oldPath)
		d.movedAt[newPath] = time.Now()
		d.moveOpen(newPath, "")
		d.moveOpen(oldPath, newPath)
		d.changed(oldPath)
		d.changed(newPath)
	}
	if d.isFolder(source) { // it may be a tensor in parts
		d.newVersion()
	}
	return nil
}

// planMove adds a move to the plan. It gives the overlay each folder that moves, so that one rename moves them all.
func (d *Folder) planMove(plan renamePlan, from, to string, loc location) error {
	_, hidesSource := d.paths.Find(to)
	arrived := journal.Record{Removed: hidesSource, Was: d.describe(from, d.isFolder(loc))}
	plan.records[from] = d.vacated(from)
	if d.isFolder(loc) {
		plan.records[to] = arrived
		return d.planEntries(plan, from, to)
	}
	if arrived.Was == nil {
		arrived.Was = d.journal.At(to).Was // new bytes for the same tensor, as sed -i saves them
	}
	if loc.own == nil {
		arrived.Removed = false
		arrived.From = loc.from
	}
	plan.records[to] = arrived
	plan.files[from] = to
	return nil
}

func (d *Folder) planEntries(plan renamePlan, from, to string) error {
	entries, err := d.list(from)
	if err != nil {
		return err
	}
	if err := d.makeFolder(from); err != nil {
		return err
	}
	for _, entry := range entries {
		name := "/" + entry.Name
		loc, err := d.locate(from + name)
		if errors.Is(err, unix.ENOENT) { // a broken link, which goes with its folder
			continue
		}
		if err != nil {
			return err
		}
		if err := d.planMove(plan, from+name, to+name, loc); err != nil {
			return err
		}
	}
	return nil
}

// moveOpen tells the file that is open at a path of its new one, which is "" if it has none.
func (d *Folder) moveOpen(from, to string) {
	f := d.open[from]
	if f == nil {
		return
	}
	delete(d.open, from)
	f.path = to
	f.moves++
	if to != "" {
		d.open[to] = f
		f.sourceModTime = d.movedAt[to]
	}
}
