package orbax

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"tensorfs/formats/orbax/internal/ocdbt"
	"tensorfs/formats/orbax/internal/zarr"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parallel"
	"tensorfs/internal/parse/training"
)

// An absent chunk takes no space in the checkpoint, so a few bytes of metadata could claim any number of them.
// The limit counts coordinates, because each chunk takes memory for every axis.
var maxAbsent = limit.Limit{Max: 1 << 21, Unit: "coordinates of chunks that are not stored"}

type arrayReader struct {
	folder *training.Folder
	tree   *tree
	store  store

	absent, absentCoordinates atomic.Int64
}

// readAll describes the arrays in parallel, and returns the error of the first that fails.
func (r *arrayReader) readAll(ctx context.Context) ([]tensor.Tensor, error) {
	tensors := make([]tensor.Tensor, len(r.tree.arrays))
	err := parallel.Each(len(tensors), 32, func(i int) (err error) {
		tensors[i], err = r.read(ctx, r.tree.arrays[i])
		return cmp.Or(ctx.Err(), err)
	})
	return tensors, err
}

func (r *arrayReader) describe(name, prefix string) (*zarr.Array, error) {
	key := prefix + zarr.MetadataKey(r.tree.zarr)
	found, err := r.store.find([]string{key})
	if err != nil {
		return nil, err
	}
	if found[0].File == nil {
		if kind := r.tree.types[name]; !slices.Contains([]string{"", "jax.Array", "np.ndarray", "scalar"}, kind) {
			return nil, fault.Unsupported("%.100q was saved by the type handler %.60q, not as a zarr array, "+
				"and is not read", name, kind)
		}
		return nil, r.store.about(key, fault.Malformed("it is missing, and the tree needs it"))
	}
	var a *zarr.Array
	text, err := readJSON(found[0])
	if err == nil {
		a, err = zarr.Parse(r.tree.zarr, text)
	}
	if err != nil {
		return nil, r.store.about(key, err)
	}
	a.MustBeStored = r.tree.storesAllData
	return a, nil
}

// read describes one array. A missing or short chunk makes only this tensor unreadable.
func (r *arrayReader) read(ctx context.Context, name string) (tensor.Tensor, error) {
	prefix := name
	if name != "" && !strings.HasSuffix(name, "/") {
		prefix += "/"
	}
	a, err := r.describe(name, prefix)
	if err != nil {
		return tensor.Tensor{}, err
	}
	part := tensor.Part{DType: a.DType(), Shape: a.Shape, Size: a.Size()}
	var chunks []ocdbt.Value
	chunks, part.Err, err = r.findChunks(ctx, a, prefix)
	switch steps, isWhole := a.Steps(); {
	case err != nil || part.Err != nil:
	case isWhole && chunks[0].File != nil && chunks[0].Inline == nil:
		part.File = chunks[0].File
		part.Offset = chunks[0].Offset
		part.Length = chunks[0].Length
		part.Steps = steps
	default:
		part = a.Assemble(func(i int) *array.Array {
			if chunks[i].File == nil {
				return nil
			}
			return chunks[i].Array()
		}).Part()
	}
	name = cmp.Or(name, path.Base(r.folder.Path(""))) // a tree may be one array
	parts := []tensor.Part{part}
	return tensor.Tensor{Name: name, DType: a.DType(), Shape: a.Shape, Layout: tensor.Dense, Parts: parts}, err
}

// findChunks looks up an array's chunks. It works in batches, so that memory grows with the chunks found and not with
// the number that the metadata claims. lost affects only this array, and err the whole checkpoint.
func (r *arrayReader) findChunks(
	ctx context.Context, a *zarr.Array, prefix string,
) (chunks []ocdbt.Value, lost, err error) {
	const batch = 256
	var keys []string
	count := a.Chunks()
	for key := range a.Keys {
		keys = append(keys, prefix+key)
		if len(keys) < batch && int64(len(chunks)+len(keys)) < count {
			continue
		}
		found, err := r.store.find(keys)
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, nil, err
		}
		for i, value := range found {
			length := value.Size()
			if value.File == nil {
				length = -1
			}
			if lost := a.CheckLength(length); lost != nil {
				return nil, r.store.about(keys[i], lost), nil
			} else if value.File == nil {
				r.absent.Add(1)
				if err := maxAbsent.Check(uint64(r.absentCoordinates.Add(int64(len(a.Shape))))); err != nil {
					return nil, nil, err
				}
			}
		}
		chunks = append(chunks, found...)
		keys = keys[:0]
	}
	return slices.Clone(chunks), nil, nil
}
