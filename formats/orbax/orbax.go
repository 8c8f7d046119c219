// Package orbax reads a tree that Orbax has saved. Its structure is in JSON, and each of its arrays is a zarr array,
// whose keys are those of an OCDBT store or the paths of plain files.
package orbax

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"tensorfs/formats/orbax/internal/ocdbt"
	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/training"
)

const (
	treeFile    = "_METADATA"
	stringsFile = "_strings.json"
	// Aggregate is the file in which older versions kept the tree and its small arrays, in Flax's format.
	// TensorFlow uses the same name, so if a folder has no other sign of Orbax, the file's content must decide.
	Aggregate = "checkpoint"
)

func isRootFile(file string) bool { return file == treeFile || file == ocdbt.Manifest }

// Kind describes the folder of one tree. In a CheckpointManager's folder for a training step, each item is a tree.
var Kind = &training.Kind{
	Name:      "an Orbax checkpoint",
	Marks:     func(file string) bool { return isRootFile(file) || file == "_sharding" },
	StandsFor: isRootFile,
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
		r.store = treeStore{store, f}
		header.Guarded = store.Guarded
		header.Version = "ocdbt+" + header.Version
	}
	tensors, err := r.readAll(ctx)
	if absent := r.absent.Load(); absent > 0 {
		f.Notes.Addf("%d chunks are not stored, and read as their fill value; "+
			"%s does not say that all were written, so a lost chunk would look the same", absent, f.Path(treeFile))
	}
	header.Tensors = slices.Concat(t.aggregated, tensors)
	return header, err
}

// has reports whether an optional file exists. A server that forbids listing may answer "permission denied" for a
// missing file.
func has(f *training.Folder, name string) (bool, error) {
	_, err := f.Open(name)
	if !slices.Contains(f.Files, name) &&
		(slices.Contains(f.Folders, name) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)) {
		return false, nil
	}
	return err == nil, err
}

// IsUnfinished reports whether a path is, or lies in, a folder that Orbax has not finished saving.
func IsUnfinished(path string) bool { return strings.Contains(path, ".orbax-checkpoint-tmp") }
