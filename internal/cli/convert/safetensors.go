package convert

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/names"
	"tensorfs/internal/tree/view"
	"tensorfs/internal/write/jsontext"
)

func (j *job) planSafetensors(out string, maxShardSize int64) ([]output, error) {
	members, err := view.Members(j.tensors)
	if err != nil {
		if maxShardSize > 0 {
			return nil, fmt.Errorf("%w; write a .zt, without --max-shard-size, or pick the other tensors with globs", err)
		}
		return nil, fmt.Errorf("%w; write a .zt, or pick the other tensors with globs", err)
	}
	// Shards hold neighbouring layers, as loaders go through them.
	slices.SortStableFunc(members, func(a, b view.Member) int { return names.Compare(a.Name, b.Name) })
	shards, metadata := split(members, maxShardSize), j.textMetadata()

	var outputs []output
	homes := map[string]any{}
	for number, shard := range shards {
		path, writer := shardPath(out, number+1, len(shards)), &safetensors.Writer{}
		for key, value := range metadata {
			if err := writer.SetMetadata(key, value); err != nil {
				return nil, err
			}
		}
		for i := range shard {
			if err := writer.Add(shard[i].Name, j.memberArray(&shard[i])); err != nil {
				return nil, err
			}
			homes[shard[i].Name] = filepath.Base(path)
		}
		outputs = append(outputs, output{path, writer})
	}
	if len(shards) == 1 {
		return replaceWithFile(outputs[0]), nil
	}
	index := jsontext.Writer{Multiline: true}
	index.Value(map[string]any{"metadata": map[string]any{"total_size": j.total}, "weight_map": homes})
	return replaceWithShards(out, outputs, output{out + indexSuffix, bytes.NewReader(append(index.Text, '\n'))}), nil
}

func (j *job) memberArray(member *view.Member) tensor.Array {
	t := member.Source
	if member.Widened {
		kind := t.Layout
		if kind == tensor.Dense {
			kind = t.DType.String()
		}
		j.changed(t.Name, fmt.Sprintf("written as dense float32, since safetensors cannot hold %.40s", kind))
	} else if len(t.Attributes) > 0 {
		j.changed(t.Name, "attributes left out, since safetensors has none")
	}
	if member.Name != t.Name {
		j.changed(t.Name, renamed)
	}
	return j.array(t.Name, member.Array())
}

func (j *job) textMetadata() map[string]string {
	texts, metadata := view.Metadata(&tensor.Model{Metadata: j.metadata}), map[string]string{}
	keys := slices.Sorted(maps.Keys(texts))
	for i, key := range names.Unique(keys) {
		value, given := j.metadata[keys[i]]
		metadata[key] = string([]rune(texts[keys[i]]))
		if _, isText := value.(string); given && !isText {
			j.changed(key, "metadata written as JSON text, since safetensors holds only text")
		} else if key != keys[i] || metadata[key] != texts[key] {
			j.changed(key, "metadata that is not UTF-8 written with replacement characters")
		}
	}
	return metadata
}
