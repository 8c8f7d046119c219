// Package tensorflow reads a tensor bundle, the format of TensorFlow's checkpoints and of a SavedModel's variables.
// A bundle is the table PREFIX.index, and the raw bytes in PREFIX.data-00000-of-00001 and so on.
package tensorflow

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/sniff"
	"tensorfs/internal/parse/training"
)

// Kind describes a bundle. A folder can hold many, so it reads the one whose index is Folder.Given.
var Kind = &training.Kind{
	Name: "a TensorFlow checkpoint",
	// Only data and graph files identify it: other programs also have files named *.index or checkpoint.
	Marks: func(name string) bool { return IndexOfData(name) != "" || IsGraph(name) },
	Read:  read,
}

// objectGraph is a string in every checkpoint of objects, which says how they refer to each other.
const objectGraph = "_CHECKPOINTABLE_OBJECT_GRAPH"

type bundle struct {
	*index
	files map[uint64]tensor.File // by shard
}

func read(_ context.Context, folder *training.Folder) (*tensor.Model, error) {
	data, err := folder.ReadFile(folder.Given, limit.HeaderBytes)
	if err != nil {
		return nil, err
	}
	var b bundle
	if b.index, err = parseIndex(data); err != nil {
		file, _ := folder.Open(folder.Given) // it is open already
		return nil, folder.About(folder.Given, cmp.Or(sniff.CheckDownload(file), err))
	}
	if err := b.openData(folder); err != nil {
		return nil, err
	}
	header, err := b.model()
	return header, folder.About(folder.Given, err)
}

// openData opens the data files that the records refer to, and checks their lengths.
func (b *bundle) openData(folder *training.Folder) error {
	ends := map[uint64]int64{}
	for _, e := range b.records {
		if e.slices == nil {
			ends[e.shard] = max(ends[e.shard], e.offset+e.size)
		}
	}
	shards := slices.Sorted(maps.Keys(ends))
	names := make([]string, len(shards))
	for i, shard := range shards {
		names[i] = fmt.Sprintf("%s.data-%05d-of-%05d", strings.TrimSuffix(folder.Given, IndexSuffix), shard, b.shards)
	}
	files, err := folder.OpenAll(names)
	if err != nil {
		return err
	}
	b.files = map[uint64]tensor.File{}
	for i, shard := range shards {
		b.files[shard] = files[i]
		has, needs := files[i].Size(), ends[shard]
		if has != needs {
			err = sniff.CheckDownload(files[i])
		}
		if err == nil && has < needs {
			err = fault.TooShort(has, needs)
		}
		if err != nil {
			return folder.About(names[i], err)
		}
	}
	return nil
}

func (b *bundle) model() (*tensor.Model, error) {
	header := &tensor.Model{Format: "tensorflow", Version: strconv.FormatUint(b.producer, 10),
		Metadata: map[string]any{}}
	unlisted := 0 // slices that have a record, minus slices that tensors list
	for i := range b.records {
		e := &b.records[i]
		// The CRCs of strings and variants are not computed over their stored bytes, so they cannot be checked.
		if dtypes[e.dtype] != "" && e.slices == nil && e.size > 0 {
			header.Guarded = append(header.Guarded, b.guard(e))
		}
		if e.isSlice() {
			unlisted++
		} else if e.key != objectGraph {
			t, err := b.tensor(e)
			if err != nil {
				return nil, fmt.Errorf("tensor %.100q: %w", e.key, err)
			}
			header.Tensors = append(header.Tensors, t)
			unlisted -= len(e.slices)
		}
	}
	if unlisted > 0 {
		return nil, fault.Malformed("no tensor lists %d of its slices", unlisted)
	}
	return header, nil
}

func (b *bundle) guard(e *record) tensor.Part {
	file := b.files[e.shard]
	return tensor.Part{
		Name:  fmt.Sprintf("bytes %d to %d of %s", e.offset, e.offset+e.size, file.Name()),
		DType: tensor.Uint8, Shape: tensor.Shape{e.size}, Size: e.size, File: file, Offset: e.offset, Length: e.size,
		Digest: &tensor.Digest{Algorithm: "crc32c", Sum: fmt.Sprintf("%08x", e.crc)},
	}
}

func (b *bundle) tensor(e *record) (tensor.Tensor, error) {
	whole := b.part(e)
	if e.slices == nil || dtypes[e.dtype] == "" {
		parts := []tensor.Part{whole}
		return tensor.Tensor{Name: e.key, DType: whole.DType, Shape: e.shape, Layout: tensor.Dense, Parts: parts}, nil
	}
	if err := limit.NameBytes.Check(uint64(len(e.key))); err != nil { // the key of each slice repeats it
		return tensor.Tensor{}, err
	}
	boxes, pieces, err := b.slicesOf(e)
	if err != nil {
		return tensor.Tensor{}, err
	}
	parts := make([]tensor.Part, len(pieces))
	for i, piece := range pieces {
		parts[i] = b.part(piece)
		if parts[i].Err != nil {
			return tensor.Tensor{}, fmt.Errorf("a slice: %w", parts[i].Err)
		}
	}
	joined := array.Assemble(whole.DType, boxes, func(i int) *array.Array { return array.Of(&parts[i]) })
	return joined.Dense(e.key), joined.Err
}

func (b *bundle) part(e *record) tensor.Part {
	part := tensor.Part{Shape: e.shape}
	part.DType, part.Err = dtypeOf(e.dtype)
	if part.Err != nil {
		return part
	}
	part.File = b.files[e.shard]
	part.Offset = e.offset
	part.Length = e.size
	part.Size = e.size
	if needs, fits := part.DType.Size(e.shape); !fits || needs != e.size {
		part.Err = fault.Malformed("its %d bytes are not those of %s %v", e.size, part.DType, e.shape)
	} else if width := wordSize(part.DType); b.isBigEndian && width > 1 {
		part.Steps = []tensor.Step{codec.Swap(e.size, width)}
	}
	return part
}
