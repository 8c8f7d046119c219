package writable

import (
	"context"
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"tensorfs/internal/model"
	"tensorfs/internal/model/sidecar"
	"tensorfs/internal/source"
	"tensorfs/internal/transform/layers"
	"tensorfs/internal/vfs/overlay"
	"tensorfs/internal/vfs/tree"
)

// tensorViews are the folders in which each tensor has files of its own, at its path in the mount.
var tensorViews = []string{sidecar.ViewsFolder + "/npy", sidecar.ViewsFolder + "/float32"}

// inTensorView returns the part of a path below one of the tensorViews, which is "." for the view's top.
func inTensorView(at string) (rest string, found bool) {
	for _, view := range tensorViews {
		if at == view {
			return ".", true
		}
		if rest, found := strings.CutPrefix(at, view+"/"); found {
			return rest, true
		}
	}
	return "", false
}

// ViewFolder describes a reserved path if it is known to be a folder without a snapshot.
func (d *Folder) ViewFolder(at string) (_ Info, found bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	found = at == sidecar.ViewsFolder
	if rest, isInView := inTensorView(at); isInView {
		loc, err := d.locate(rest)
		found = err == nil && d.isFolder(loc)
	}
	return Info{Mode: os.ModeDir | 0o755, ModTime: d.modified}, found
}

// Listing returns a snapshot of the whole model whose tensors must not be read. It serves for the index,
// for the names in the views and for counts. The caller releases it.
func (d *Folder) Listing(ctx context.Context) (*Snapshot, error) {
	if err := awaitClosed(ctx, d.allWriters()); err != nil {
		return nil, err
	}
	return d.snapshot(ctx, snapshotKey{isListing: true}, d.applyWhole)
}

// View returns a snapshot that has what the edited model has at a reserved path, and perhaps nothing else.
// The caller releases it. It is nil for a view of an unedited tensor, which the source's own tree has.
//
// A view of one tensor takes the same time whatever the size of the model and of the overlay.
func (d *Folder) View(ctx context.Context, at string) (*Snapshot, error) {
	if at == sidecar.IndexName {
		return d.Listing(ctx)
	}
	if rest, found := inTensorView(at); found {
		s, err := d.viewOfTensor(ctx, strings.TrimSuffix(rest, path.Ext(rest)))
		if !errors.Is(err, errNeedsWholeModel) {
			return s, err
		}
	}
	if err := awaitClosed(ctx, d.allWriters()); err != nil {
		return nil, err
	}
	return d.snapshot(ctx, snapshotKey{}, d.applyWhole)
}

// ErrCutWhileCopied says that a writer cut a file while a snapshot was copying it. Asking again may succeed.
var ErrCutWhileCopied = errors.New("a file was cut while a view of it was made")

var errNeedsWholeModel = errors.New("the tensor cannot be edited by itself")

func (d *Folder) viewOfTensor(ctx context.Context, stem string) (*Snapshot, error) {
	d.mu.Lock()
	selection := d.base.Select(d.overlay(), stem)
	d.mu.Unlock()
	if selection == nil || stem == "" {
		return nil, errNeedsWholeModel
	}
	if err := awaitClosed(ctx, d.writersAt(selection.Paths...)); err != nil {
		return nil, err
	}
	d.mu.Lock()
	isUnedited := selection.IsUnedited(d.overlay())
	d.mu.Unlock()
	if isUnedited {
		return nil, nil
	}
	return d.snapshot(ctx, snapshotKey{stem: stem}, func(o *overlay.Overlay) (*model.Model, []string, error) {
		header := selection.Apply(o)
		if header == nil {
			return nil, nil, errNeedsWholeModel
		}
		// Deriving it from the base would take a pass over all tensors.
		origin := model.Origin{Source: d.base.Source(), Cache: d.base.Cache(), Store: d.base.Store()}
		return model.New(origin, model.Change{Header: header}), []string{stem}, nil
	})
}

// An applyFunc applies an overlay, and returns the edited model with the stems of its tensors. It runs under d.mu.
type applyFunc func(*overlay.Overlay) (*model.Model, []string, error)

func (d *Folder) applyWhole(o *overlay.Overlay) (*model.Model, []string, error) {
	return d.base.ApplyLeniently(o)
}

// snapshot returns the current snapshot for a key, and builds it if there is none.
func (d *Folder) snapshot(ctx context.Context, key snapshotKey, apply applyFunc) (*Snapshot, error) {
	if s := d.cachedSnapshot(key); s != nil {
		return s, nil
	}
	if err := acquire(ctx, d.snapshotting); err != nil {
		return nil, err
	}
	defer d.snapshotting.Release(1)
	if s := d.cachedSnapshot(key); s != nil {
		return s, nil
	}
	var s *Snapshot
	err := d.withSpace(ctx, func() (err error) {
		s, err = d.build(ctx, key, apply)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.cacheSnapshot(key, s)
	return s, nil
}

// A builder gathers the files of a new snapshot.
type builder struct {
	*Snapshot
	isListing bool
	originals map[*heldFile]*os.File // of the files that are still to be copied
}

func (d *Folder) build(ctx context.Context, key snapshotKey, apply applyFunc) (*Snapshot, error) {
	b := builder{Snapshot: &Snapshot{folder: d, refs: 1}, isListing: key.isListing, originals: map[*heldFile]*os.File{}}
	d.mu.Lock()
	b.version = d.version
	b.ModTime = d.modified
	o := d.overlay()
	o.OpenFile = b.openFile
	m, stems, err := apply(o)
	d.mu.Unlock()
	b.Model = m

	for f, original := range b.originals {
		if err == nil {
			err = f.copyFrom(ctx, original)
		}
		_ = original.Close()
	}
	if errors.Is(err, io.EOF) {
		err = ErrCutWhileCopied
	}
	if err == nil && key == (snapshotKey{}) { // only the whole model has a config that a loader reads
		m, err = layers.WithholdStaleConfigs(ctx, d.base.Model, m)
	}
	if err != nil {
		b.Release()
		return nil, err
	}
	b.Model = m
	b.Tree = tree.NewAt(m.Header(), stems, m.SideFiles()...)
	return b.Snapshot, nil
}

// openFile runs under the folder's lock.
func (b builder) openFile(at string) (source.File, error) {
	d := b.folder
	opened := d.open[at]
	if !b.isListing && (opened == nil || !opened.isWrittenInPlace()) {
		f, err := d.hold(at)
		if err != nil {
			return nil, err
		}
		b.held = append(b.held, f)
		return f, nil
	}
	f, err := d.describeFile(at)
	if err != nil {
		return nil, err
	}
	if !b.isListing {
		original, err := os.Open(d.diskPath(at))
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		b.originals[f] = original
		b.copies = append(b.copies, f)
	}
	return f, nil
}
