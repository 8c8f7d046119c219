package model

import (
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/limit"
)

// joinShards reads the files that an index names as one model. Where a tensor
// stands in two of them the index decides; one that it leaves out is kept.
func (m *Model) joinShards(file tensor.File) (*tensor.Model, error) {
	index, err := m.readIndex(file)
	if err != nil {
		return nil, err
	}
	homes, files := index.WeightMap.homes, index.WeightMap.files()
	if len(files) == 0 {
		return nil, fault.Malformed(`the index's "weight_map" names no shard`)
	}
	m.fetchHeaders(files)
	joined := &tensor.Model{Metadata: map[string]any{}, Tensors: make([]tensor.Tensor, 0, len(homes))}
	found, unlisted := make([]bool, len(homes)), 0
	parsed := map[tensor.File]bool{}
	for _, name := range files {
		shard, err := m.parseShard(name, joined)
		if err != nil {
			return nil, err
		}
		for _, t := range shard.Tensors {
			switch at, listed := index.WeightMap.find(t.Name); {
			case listed && *homes[at].file == name:
				found[at] = true
			case !listed && !parsed[shard.file]:
				unlisted++
			default:
				continue
			}
			joined.Tensors = append(joined.Tensors, t)
		}
		parsed[shard.file] = true
	}
	if at := slices.Index(found, false); at >= 0 {
		return nil, fault.Malformed("the index puts tensor %q in %q, which does not hold it; they may come from different versions of the model",
			homes[at].tensor, *homes[at].file)
	}
	if unlisted > 0 && len(homes) > 0 {
		m.note("the shards hold %d tensors that %s does not list; they are served too", unlisted, file.Name())
	}
	if metadata, isObject := index.Metadata.(map[string]any); isObject {
		addMissing(joined.Metadata, metadata)
	}
	return joined, limit.Tensors.Check(uint64(len(joined.Tensors)))
}

type shard struct {
	*tensor.Model
	file tensor.File
}

// parseShard reads one shard, and gives joined its format and metadata.
func (m *Model) parseShard(name string, joined *tensor.Model) (shard, error) {
	file, err := m.folder.Open(name)
	if err != nil {
		return shard{}, err
	}
	header, err := parseFile(file, m.folder)
	if err != nil {
		return shard{}, fmt.Errorf("shard %q: %w", name, err)
	}
	if joined.Format == "" {
		joined.Format, joined.Version, joined.Rules = header.Format, header.Version, header.Rules
	}
	joined.Guarded = append(joined.Guarded, header.Guarded...)
	addMissing(joined.Metadata, header.Metadata)
	return shard{header, file}, nil
}

func addMissing(into, from map[string]any) {
	for key, value := range from {
		if _, present := into[key]; !present {
			into[key] = value
		}
	}
}
