package convert

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/content"
	"tensorfs/internal/jsontext"
	"tensorfs/internal/listing"
	"tensorfs/internal/view"
)

func (j *job) planSafetensors(out string, maxShardSize int64) ([]output, error) {
	members, err := view.Members(j.tensors)
	if err != nil {
		return nil, fmt.Errorf("%w; write a .zt, or pick the other tensors with globs", err)
	}
	// Shards hold neighbouring layers, as loaders go through them.
	slices.SortStableFunc(members, func(a, b view.Member) int { return listing.Compare(a.Name, b.Name) })
	shards, metadata, indexPath := split(members, maxShardSize), j.textMetadata(), out+".index.json"

	var outputs []output
	homes := map[string]any{}
	for number, shard := range shards {
		path, writer := out, &safetensors.Writer{}
		if extension := filepath.Ext(out); len(shards) > 1 {
			path = fmt.Sprintf("%s-%05d-of-%05d%s", strings.TrimSuffix(out, extension), number+1, len(shards), extension)
		}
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
	outputs = append(outputs, oldShards(out, len(shards))...)
	if len(shards) == 1 {
		return append(outputs, output{path: indexPath}), nil
	}
	index := jsontext.Writer{Multiline: true}
	index.Value(map[string]any{"metadata": map[string]any{"total_size": j.total}, "weight_map": homes})
	return append(outputs, output{indexPath, bytes.NewReader(append(index.Text, '\n'))}, output{path: out}), nil
}

// oldShards returns the shards that an earlier conversion to out left, in a set of another size.
func oldShards(out string, count int) (old []output) {
	extension := filepath.Ext(out)
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(strings.ToValidUTF8(strings.TrimSuffix(filepath.Base(out), extension), "?")) +
		`-\d{5}-of-(\d{5})` + regexp.QuoteMeta(extension) + `$`)
	entries, _ := os.ReadDir(filepath.Dir(out)) // writing reports a folder that is missing
	for _, entry := range entries {
		if match := pattern.FindStringSubmatch(entry.Name()); match != nil && (count == 1 || match[1] != fmt.Sprintf("%05d", count)) {
			old = append(old, output{path: filepath.Join(filepath.Dir(out), entry.Name())})
		}
	}
	return old
}

// split fills shards in order. A tensor larger than the limit has one to itself.
func split(members []view.Member, limit int64) (shards [][]view.Member) {
	start, size := 0, int64(0)
	for i := range members {
		if limit > 0 && i > start && members[i].Size() > limit-size {
			shards, start, size = append(shards, members[start:i]), i, 0
		}
		size += members[i].Size()
	}
	return append(shards, members[start:])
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
	return j.array(t.Name, member.DType, member.Shape, member.Size(), func() (content.Reader, error) { return member.Open(j.store) })
}

func (j *job) textMetadata() map[string]string {
	texts, metadata := view.Metadata(&tensor.Model{Metadata: j.metadata}), map[string]string{}
	keys := slices.Sorted(maps.Keys(texts))
	for i, key := range view.UniqueNames(keys) {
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
