// Package orbax reads a tree that Orbax has saved. Its structure is in JSON, and each of its arrays is a zarr array,
// whose keys are those of an OCDBT store or the paths of plain files.
package orbax

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"tensorfs/formats/orbax/internal/ocdbt"
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/training"
)

const (
	treeFile    = "_METADATA"
	stringsFile = "_strings.json"
	// Aggregate is the file in which older versions kept the tree and its small arrays, in Flax's format.
	// Where it is all that marks a folder, only its content tells: TensorFlow has a file of this name too.
	Aggregate = "checkpoint"
)

func isTop(file string) bool { return file == treeFile || file == ocdbt.Manifest }

// Kind is the folder of one tree. In a manager's step, that is one item.
var Kind = &training.Kind{
	Name:      "an Orbax checkpoint",
	Marks:     func(file string) bool { return isTop(file) || file == "_sharding" },
	StandsFor: isTop,
	Probes:    []string{treeFile, ocdbt.Manifest},
	Read:      read,
}

func read(ctx context.Context, f *training.Folder) (*tensor.Model, error) {
	t, err := readTree(f)
	if err != nil {
		return nil, err
	}
	header := &tensor.Model{Format: "orbax", Version: "zarr2", Metadata: t.metadata}
	if t.zarr == 3 {
		header.Version = "zarr3"
	}
	r := &arrayReader{folder: f, tree: t, store: newFileStore(f)}
	if isOCDBT, err := has(f, ocdbt.Manifest); err != nil {
		return nil, err
	} else if isOCDBT || t.usesOCDBT && len(t.arrays) > 0 {
		store, err := ocdbt.Open(ctx, f)
		if err != nil {
			return nil, err
		}
		r.store, header.Guarded, header.Version = treeStore{store, f}, store.Guarded, "ocdbt+"+header.Version
	}
	tensors, err := r.readAll(ctx)
	if absent := r.absent.Load(); absent > 0 {
		f.Notes.Addf("%d chunks are not stored, and read as their fill value; %s does not say that all were written, so a lost chunk would look the same", absent, f.Path(treeFile))
	}
	header.Tensors = slices.Concat(t.aggregated, tensors)
	return header, err
}

// has reports whether a file that need not be there is. A server that lists nothing may refuse what it lacks.
func has(f *training.Folder, name string) (bool, error) {
	_, err := f.Open(name)
	if !slices.Contains(f.Files, name) && (slices.Contains(f.Folders, name) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return false, nil
	}
	return err == nil, err
}
