package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/limit"
)

// shardIndex is Hugging Face's model.safetensors.index.json, or Keras's model.weights.json.
type shardIndex struct {
	Metadata  any              `json:"metadata"`
	WeightMap map[string]homes `json:"weight_map"`
}

// homes is a tensor's file or, as Keras has it, the files of a group of tensors.
type homes struct {
	tensor string
	group  []string
}

func (h *homes) UnmarshalJSON(text []byte) error {
	if text[0] == '[' {
		return json.Unmarshal(text, &h.group)
	}
	return json.Unmarshal(text, &h.tensor)
}

func readIndex(file tensor.File) (*shardIndex, error) {
	if err := limit.HeaderBytes.Check(uint64(file.Size())); err != nil {
		return nil, err
	}
	// Windows tools save with a byte order mark, and some as UTF-16.
	decoder := json.NewDecoder(transform.NewReader(io.NewSectionReader(file, 0, file.Size()), unicode.BOMOverride(transform.Nop)))
	decoder.UseNumber()
	var index shardIndex
	if err := decoder.Decode(&index); errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fault.Truncated("it has %d bytes, and ends in the middle of its JSON", file.Size())
	} else if err != nil {
		return nil, fault.Malformed("not a valid shard index: %w", err)
	}
	if index.WeightMap == nil {
		return nil, fault.Malformed(`this JSON has no "weight_map", so it is no shard index; give the model's file or folder`)
	}
	return &index, nil
}

// files returns the names of the shards, sorted.
func (index *shardIndex) files() []string {
	names := map[string]bool{}
	for _, homes := range index.WeightMap {
		if homes.group == nil {
			names[homes.tensor] = true
		}
		for _, name := range homes.group {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// joinShards reads the files that an index names as one model. Where a tensor
// stands in two of them the index decides; one that it leaves out is kept.
func (m *Model) joinShards(file tensor.File) (*tensor.Model, error) {
	index, err := readIndex(file)
	if err != nil {
		return nil, err
	}
	if len(index.WeightMap) == 0 {
		return nil, fault.Malformed(`the index's "weight_map" names no shard`)
	}
	joined := &tensor.Model{Metadata: map[string]any{}, Tensors: make([]tensor.Tensor, 0, len(index.WeightMap))}
	missing, unlisted := maps.Clone(index.WeightMap), 0
	maps.DeleteFunc(missing, func(_ string, h homes) bool { return h.group != nil })
	listsTensors := len(missing) > 0
	parsed := map[tensor.File]bool{}
	for _, name := range index.files() {
		shard, err := m.parseShard(name, joined)
		if err != nil {
			return nil, err
		}
		for _, t := range shard.Tensors {
			if home, listed := index.WeightMap[t.Name]; home.tensor == name || !listed && !parsed[shard.file] {
				joined.Tensors = append(joined.Tensors, t)
				delete(missing, t.Name)
				if !listed {
					unlisted++
				}
			}
		}
		parsed[shard.file] = true
	}
	if len(missing) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(missing)))
		return nil, fault.Malformed("the index puts tensor %q in %q, which does not hold it; they may come from different versions of the model",
			name, missing[name].tensor)
	}
	if unlisted > 0 && listsTensors {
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
