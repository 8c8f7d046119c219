package writable

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// Remove removes a file, or with isFolder an empty folder.
func (d *Folder) Remove(at string, isFolder bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	p, err := d.locate(at)
	if err == nil {
		err = d.checkRemovable(at, p, isFolder)
	}
	if err == nil {
		err = d.journal.Commit(map[string]journal.Entry{at: d.vacated(at)}, ownPath(at, p), func() error { return d.root.Remove(at) })
	}
	if err == nil {
		d.moveOpen(at, "")
		d.changed(at)
	}
	return err
}

func ownPath(at string, p place) string {
	if p.own == nil {
		return ""
	}
	return at
}

func (d *Folder) checkRemovable(at string, p place, isFolder bool) error {
	switch {
	case isFolder && !d.isFolder(p):
		return unix.ENOTDIR
	case !isFolder && d.isFolder(p):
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

// vacated returns the entry of a path that has nothing any more. A .bin keeps its
// description, since some editors move a file aside and write a new one in its place.
func (d *Folder) vacated(at string) (entry journal.Entry) {
	if _, entry.Removed = d.paths.Find(at); path.Ext(at) == ".bin" {
		entry.Was = d.journal.At(at).Was
	}
	return entry
}

// Rename moves a file or a folder. Unless mayReplace is set, it fails if there is something at to.
func (d *Folder) Rename(from, to string, mayReplace bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	source, err := d.locate(from)
	if err != nil {
		return err
	}
	target, err := d.locate(to)
	switch {
	case err == nil && !mayReplace:
		return unix.EEXIST
	case err == nil && from == to:
		return nil
	case err == nil:
		err = d.checkRemovable(to, target, d.isFolder(source))
	case errors.Is(err, unix.ENOENT):
		target, err = place{}, nil
	}
	changes := map[string]journal.Entry{}
	if err == nil {
		err = d.makeParent(to)
	}
	if err == nil {
		err = d.planMove(changes, from, to, source)
	}
	switch {
	case err != nil:
	case source.own != nil || d.isFolder(source):
		err = d.journal.Commit(changes, from, func() error {
			if target.own != nil && target.own.IsDir() { // it is empty, but Go will not replace it
				_ = d.root.Remove(to)
			}
			return d.root.Rename(from, to)
		})
	default:
		err = d.journal.Commit(changes, ownPath(to, target), func() error { return d.root.Remove(to) })
	}
	if err == nil {
		d.moveOpen(to, "")
		d.moveOpen(from, to)
		d.changed(slices.Collect(maps.Keys(changes))...)
		if d.changed(from, to); d.isFolder(source) {
			d.edits.Add(1)
		}
	}
	return err
}

// planMove adds the entries for a move. It gives the overlay each folder that moves, so that one rename moves them all.
func (d *Folder) planMove(changes map[string]journal.Entry, from, to string, p place) error {
	_, hides := d.paths.Find(to)
	arrived := journal.Entry{Removed: hides, Was: d.describe(from, d.isFolder(p))}
	if arrived.Was == nil && !d.isFolder(p) {
		arrived.Was = d.journal.At(to).Was // new bytes for the same tensor, as sed -i saves them
	}
	if p.own == nil && !d.isFolder(p) {
		arrived.Removed, arrived.From = false, p.from
	}
	if changes[from], changes[to] = d.vacated(from), arrived; !d.isFolder(p) {
		return nil
	}
	entries, err := d.list(from)
	if err == nil {
		err = d.makeParent(from + "/inner")
	}
	for i := 0; i < len(entries) && err == nil; i++ {
		name := "/" + entries[i].Name
		if p, err = d.locate(from + name); err == nil {
			err = d.planMove(changes, from+name, to+name, p)
		} else if errors.Is(err, unix.ENOENT) {
			err = nil // a broken link, which goes with its folder
		}
	}
	return err
}

// describe returns the sidecar that the tensor at a path takes with it: that of a .bin, or of a folder of parts. It is nil for other paths.
func (d *Folder) describe(at string, isFolder bool) json.RawMessage {
	stem, isData := strings.CutSuffix(at, ".bin")
	if isFolder {
		stem = at
	} else if !isData {
		return d.journal.At(at).Was // it is only passing through that name
	}
	keys := map[string]json.RawMessage{}
	merge := func(text []byte) { _ = sidecar.ParseJSON(text, &keys) } // what cannot be read says nothing
	textOf := func(node tree.Node) (text []byte) {
		if section := d.paths.Text(node); section != nil {
			text, _ = io.ReadAll(section)
		}
		return text
	}
	if was := d.journal.At(at).Was; was != nil {
		merge(was)
	} else if node, found := d.paths.Find(stem + ".json"); found {
		merge(textOf(node))
	}
	if p, err := d.locate(stem + ".json"); err == nil && p.own != nil {
		text, _ := sidecar.ReadText(d.dir + "/" + stem + ".json")
		merge(text)
	} else if err == nil && p.from != stem+".json" {
		merge(textOf(p.node))
	}
	maps.DeleteFunc(keys, func(key string, _ json.RawMessage) bool {
		return !slices.Contains([]string{"dtype", "shape", "nbytes", "block", "attributes"}, key) && (!isFolder || key != "layout" && key != "parts")
	})
	if keys["dtype"] == nil || keys["shape"] == nil || isFolder && keys["parts"] == nil {
		return nil
	}
	text, _ := json.Marshal(keys) // they were read as JSON
	return text
}

// moveOpen tells the open files at and beneath a path of their new one, which is "" if they have none.
func (d *Folder) moveOpen(from, to string) {
	for at, f := range maps.Clone(d.open) {
		if rest, found := strings.CutPrefix(at, from); found && (rest == "" || rest[0] == '/') {
			delete(d.open, at)
			if f.path = ""; to != "" {
				f.path, d.open[to+rest] = to+rest, f
			}
		}
	}
}
