// Package overlay applies a folder of edits to a model. The folder holds .bin and .json files at the paths of a mount,
// with or without --nest, and they replace, retype or add tensors and parts. A config or tokenizer file in it replaces
// the model's. A file that cannot be applied is an error that names it, and one that has no effect gets a note.
//
// A stem is the path of a tensor's or a part's files, without their extension.
package overlay

import (
	"context"
	"errors"
	"syscall"

	"tensorfs/internal/model"
	"tensorfs/internal/source"
	"tensorfs/internal/vfs/overlay/journal"
)

// An Overlay is a folder of edits.
type Overlay struct {
	Dir string
	// Journal is nil for an overlay that was made by hand.
	Journal *journal.Journal
	// OpenFile, if set, opens the overlay's files of data in place of the folder. Their paths are relative to Dir.
	OpenFile func(path string) (source.File, error)

	folder *source.Folder // has the files that Apply has opened
}

// Read reads the journal of the overlay in dir, if it has one.
func Read(dir string) (*Overlay, error) {
	log, err := journal.Read(dir)
	if err != nil && !errors.Is(err, syscall.ENOTDIR) { // applying the overlay has a better message for that
		return nil, err
	}
	return &Overlay{Dir: dir, Journal: log}, nil
}

// Apply returns m with the edits. It refuses an overlay that was made on another model, or with flags that mean
// something else than those that have made m.
func (o *Overlay) Apply(ctx context.Context, m *model.Model) (*model.Model, error) {
	if err := o.CheckOrigin(ctx, m); err != nil {
		return nil, err
	}
	edited, e, err := NewBase(m).apply(o, false)
	if err != nil {
		return nil, err
	}
	o.folder = e.folder
	return edited, nil
}

// Close closes the files that [Overlay.Apply] has opened, for a caller that drops the edited model and keeps m open.
// Closing the edited model does that too.
func (o *Overlay) Close() error { return o.folder.Close() }
