// Package writable is a model's tree as a plain folder that programs may change. What they write goes to an
// overlay, and the source is never written. It knows nothing of FUSE: its paths are relative, with "." for the top,
// and its errors match an errno where a plain folder's would.
//
// A path has the overlay's file if there is one, else the source's file that the journal has moved there, else
// the source's own unless the journal has removed it. Every change is whole or absent after a kill at any moment.
package writable

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"tensorfs/internal/fault"
	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/vfs/overlay"
	"tensorfs/internal/vfs/overlay/journal"
	"tensorfs/internal/vfs/tree"
)

// draftPrefix starts the names of files that are still being filled. They lie at the overlay's top.
const draftPrefix = ".tensorfs-draft-"

// A Folder is safe for concurrent use.
type Folder struct {
	base  *overlay.Base
	paths *tree.Tree
	dir   string
	root  *os.Root // all changes go through it, so that no link leads one out of the overlay
	edits atomic.Uint64

	mu      sync.Mutex
	journal *journal.Writer
	open    map[string]*file
}

// Open makes dir if it is missing, and becomes its only writer. m must stay open until Close.
func Open(ctx context.Context, m *model.Model, dir string, nest bool) (_ *Folder, notes model.Notes, err error) {
	d := &Folder{base: overlay.NewBase(m.Borrowed()), open: map[string]*file{}}
	fingerprint, err := overlay.Fingerprint(ctx, m)
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err == nil {
		d.dir, err = realPath(dir)
	}
	if err = cmp.Or(err, d.refuseSourceWithin(m)); err != nil {
		return nil, nil, err
	}
	if d.journal, err = journal.Lock(d.dir); err != nil {
		return nil, nil, err
	}
	if err = d.start(journal.Head{Model: fingerprint, Nest: nest}); err != nil {
		_ = d.journal.Close()
		return nil, nil, err
	}
	overlay.NoteOtherModel(&notes, dir, d.journal.Journal, fingerprint)
	return d, notes, nil
}

func realPath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func (d *Folder) refuseSourceWithin(m *model.Model) error {
	for _, file := range m.Paths() {
		if at, err := realPath(file); err == nil && d.dir != "" && strings.HasPrefix(at, strings.TrimSuffix(d.dir, "/")+"/") {
			return fault.Misuse("the overlay %s holds a file of the source, %s, which is never written; choose another folder", d.dir, file)
		}
	}
	return nil
}

func (d *Folder) start(head journal.Head) (err error) {
	misplaced := ""
	if d.journal.Journal == nil {
		misplaced, err = d.base.Misplaced(d.dir, head.Nest)
	}
	if misplaced != "" || d.journal.Journal != nil && d.journal.Nest != head.Nest {
		return fault.Misuse("the overlay %s has the paths of a mount %s --nest, and can be written only so", d.dir, map[bool]string{true: "without", false: "with"}[head.Nest])
	}
	if err == nil {
		err = d.journal.Start(head)
	}
	if err == nil {
		d.root, err = os.OpenRoot(d.dir)
	}
	if err != nil {
		return err
	}
	d.paths = d.base.Tree(head.Nest)
	entries, _ := os.ReadDir(d.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), draftPrefix) { // a killed writer's
			_ = d.root.Remove(entry.Name())
		}
	}
	for at, entry := range d.journal.All {
		if entry.From != "" { // git and some archives drop a folder that holds only moved files
			_ = d.makeParent(at)
		}
	}
	return nil
}

// Dir returns where the overlay is.
func (d *Folder) Dir() string { return d.dir }

// Close gives the overlay up. Its files must be closed.
func (d *Folder) Close() error { return errors.Join(d.root.Close(), d.journal.Close()) }

// Version returns a number that grows whenever the model may have changed.
func (d *Folder) Version() uint64 {
	d.mu.Lock()
	open := slices.Collect(maps.Values(d.open))
	d.mu.Unlock()
	for _, f := range open {
		f.publishIfClosed()
	}
	return d.edits.Load()
}

// changed is told of each change, after it is made.
func (d *Folder) changed(paths ...string) {
	if slices.ContainsFunc(paths, overlay.IsEdit) {
		d.edits.Add(1)
	}
}

// Model returns the model as it is edited now, which the caller closes, and its tree. A tensor whose files disagree has an error.
func (d *Folder) Model() (*model.Model, *tree.Tree, error) {
	d.mu.Lock()
	m, paths, err := d.base.Draft(d.dir, d.journal.Journal)
	if d.mu.Unlock(); err != nil {
		return nil, nil, err
	}
	return m, tree.NewAt(m.Header(), paths, m.SideFiles()...), nil
}

// IsReserved reports whether a path is not the folder's to give: the index and the views, which follow the edits, or a file of its own.
func IsReserved(at string) bool {
	top, _, _ := strings.Cut(at, "/")
	return top == sidecar.IndexName || top == sidecar.ViewsFolder || top == journal.Name || strings.HasPrefix(top, draftPrefix)
}
