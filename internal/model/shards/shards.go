// Package shards reads a model of several files as one: those that an index names, or
// a numbered set such as model-00001-of-00003.safetensors. A missing or broken shard fails the whole.
package shards

import (
	"context"
	"fmt"
	"path"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/model"
	"tensorfs/internal/model/detect"
	"tensorfs/internal/parallel"
	"tensorfs/internal/source"
)

// Reader reads the files of one folder. It holds the indexes that it has read, so drop it after use.
type Reader struct {
	Folder *source.Folder
	Remote bool
	Notes  model.Notes

	indexes map[tensor.File]*shardIndex
}

// Parse reads a model file or a shard index. With wantsSet, a numbered file stands for all of its set.
// Its errors leave the naming of that file to the caller.
func (r *Reader) Parse(ctx context.Context, file tensor.File, wantsSet bool) (*tensor.Model, error) {
	if set, numbered := parseShardName(file.Name()); numbered {
		return r.parseNumbered(ctx, file, set, wantsSet)
	}
	isIndex, err := detect.IsIndex(file)
	if err != nil {
		return nil, err
	}
	if isIndex {
		return r.joinShards(ctx, file)
	}
	return detect.Parse(file, r.Folder)
}

// joinShards reads the files that an index names as one model. Where a tensor
// stands in two of them the index decides; one that it leaves out is kept.
func (r *Reader) joinShards(ctx context.Context, file tensor.File) (*tensor.Model, error) {
	index, err := r.readIndex(file)
	if err != nil {
		return nil, err
	}
	assignments, files := index.WeightMap.assignments, index.WeightMap.files()
	if len(files) == 0 {
		return nil, fault.Malformed(`the index's "weight_map" names no shard`)
	}
	if r.Remote {
		r.prefetch(files, func(shard tensor.File) { _, _ = detect.Parse(shard, r.Folder) })
	}
	joined := &tensor.Model{Metadata: map[string]any{}, Tensors: make([]tensor.Tensor, 0, len(assignments))}
	found := make([]bool, len(assignments))
	unlisted := 0
	parsed := map[tensor.File]bool{} // an index may spell one file in several ways
	for _, name := range files {
		tensors, shard, err := r.parseShard(ctx, name, joined)
		if err != nil {
			return nil, err
		}
		if len(parsed) == 0 && detect.Of(joined).HasSlashesInIndex {
			index.WeightMap.joinWithDots()
		}
		for _, t := range tensors {
			switch at, listed := index.WeightMap.find(t.Name); {
			case listed && *assignments[at].file == name:
				found[at] = true
			case !listed && !parsed[shard]:
				unlisted++
			default:
				continue
			}
			joined.Tensors = append(joined.Tensors, t)
		}
		parsed[shard] = true
	}
	if at := slices.Index(found, false); at >= 0 {
		return nil, fault.Malformed("the index puts tensor %q in %q, which does not hold it; "+
			"they may come from different versions of the model",
			assignments[at].tensor, *assignments[at].file)
	}
	if unlisted > 0 && len(assignments) > 0 {
		r.Notes.Addf("the shards hold %d tensors that %s does not list; they are served too", unlisted, file.Name())
	}
	if metadata, isObject := index.Metadata.(map[string]any); isObject {
		addMissing(joined.Metadata, metadata)
	}
	return joined, limit.Tensors.Check(uint64(len(joined.Tensors)))
}

// parseShard reads one shard, and gives joined its format and metadata.
func (r *Reader) parseShard(
	ctx context.Context, name string, joined *tensor.Model,
) ([]tensor.Tensor, tensor.File, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	file, err := r.Folder.Open(name)
	if err != nil {
		return nil, nil, err
	}
	header, err := detect.Parse(file, r.Folder)
	if err != nil {
		return nil, nil, fmt.Errorf("shard %q: %w", name, err)
	}
	if joined.Format == "" {
		joined.Format, joined.Version = header.Format, header.Version
		joined.Rules = header.Rules
	}
	joined.Guarded = append(joined.Guarded, header.Guarded...)
	addMissing(joined.Metadata, header.Metadata)
	return header.Tensors, file, nil
}

func addMissing(into, from map[string]any) {
	for key, value := range from {
		if _, present := into[key]; !present {
			into[key] = value
		}
	}
}

// prefetch reads remote files in parallel. Reading them in turn then finds their bytes in the cache,
// and meets any error again.
func (r *Reader) prefetch(names []string, read func(tensor.File)) {
	const workers = 64 // as many connections as the transport keeps open
	_ = parallel.Each(len(names), workers, func(i int) error {
		if file, err := r.Folder.Open(names[i]); err == nil {
			read(file)
		}
		return nil
	})
}

// NamedBy returns the other files that a model file or an index names, as far as it could be read.
func (r *Reader) NamedBy(name string) ([]string, error) {
	file, err := r.Folder.File(name)
	if err != nil {
		return nil, err
	}
	if path.Ext(name) == ".json" {
		index, err := r.readIndex(file)
		if err != nil {
			return nil, err
		}
		return index.WeightMap.files(), nil
	}
	folder := &watchedFolder{Folder: r.Folder}
	_, err = detect.Parse(file, folder)
	return folder.opened, err
}

// A watchedFolder records the files that a parser opens.
type watchedFolder struct {
	tensor.Folder
	opened []string
}

func (d *watchedFolder) Open(name string) (tensor.File, error) {
	d.opened = append(d.opened, name)
	return d.Folder.Open(name)
}
