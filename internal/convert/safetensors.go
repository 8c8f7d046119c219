package convert

import (
	"fmt"
	"maps"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/vfs/view"
)

func (j *job) planSafetensors() ([]output, error) {
	out := j.options.Out
	shards, err := j.planShards(out, "", j.options.MaxShardSize, view.Compact)
	if err != nil {
		return nil, err
	} else if len(shards) == 1 {
		return replaceWithFile(shards[0]), nil
	}
	return replaceWithShards(out, shards, textOutput(out+view.IndexSuffix, indexOf(out, shards))), nil
}

// planShards returns the files of the weights, or of a component's: out itself, or several that are named after it.
func (j *job) planShards(out, component string, maxShardSize int64, alignment int) (outputs []output, err error) {
	header := model.OfComponent(&tensor.Model{Tensors: j.tensors, Metadata: j.metadata}, component)
	members, err := view.Members(header.Tensors, component)
	if err != nil {
		if maxShardSize > 0 {
			return nil, fmt.Errorf(
				"%w; write a .zt, without --max-shard-size, or pick the other tensors with globs", err)
		}
		return nil, fmt.Errorf("%w; write a .zt, or pick the other tensors with globs", err)
	}
	view.SortForShards(members)
	shards := view.Split(members, maxShardSize)
	metadata := j.textMetadata(header)
	if j.isPatch && len(shards) > 1 {
		if kept := sourceShards(members, maxShardSize); kept != nil {
			shards = kept
		}
	}
	for i := range members {
		j.noteMember(&members[i])
	}
	for number, members := range shards {
		shard, err := j.layOut(members, metadata, alignment)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, j.fileOutput(view.ShardPath(out, number+1, len(shards)), shard.File))
		outputs[number].shard = shard
	}
	return outputs, nil
}

// indexOf returns the index of shards that are named after whole.
func indexOf(whole string, shards []output) string {
	members := make([][]view.Member, len(shards))
	for i := range shards {
		members[i] = shards[i].shard.Members
	}
	return string(view.ShardIndex(whole, members))
}

func (j *job) noteMember(member *view.Member) {
	t := member.Source
	if member.Widened {
		kind := t.Layout
		if kind == tensor.Dense {
			kind = t.DType.String()
		}
		j.notes.add(t.Name, fmt.Sprintf("written as dense float32, since safetensors cannot hold %.40s", kind))
	} else if len(t.Attributes) > 0 {
		j.notes.add(t.Name, "attributes left out, since safetensors has none")
	}
	if member.Renamed {
		j.notes.add(t.Name, renamed)
	}
}

func (j *job) textMetadata(header *tensor.Model) map[string]string {
	texts := view.Metadata(header)
	metadata := map[string]string{}
	keys := slices.Sorted(maps.Keys(texts))
	for i, key := range names.Unique(keys) {
		value, given := header.Metadata[keys[i]]
		metadata[key] = string([]rune(texts[keys[i]])) // replaces what is not UTF-8
		if _, isText := value.(string); given && !isText {
			j.notes.add(key, "metadata written as JSON text, since safetensors holds only text")
		} else if key != keys[i] || metadata[key] != texts[key] {
			j.notes.add(key, "metadata that is not UTF-8 written with replacement characters")
		}
	}
	return metadata
}
