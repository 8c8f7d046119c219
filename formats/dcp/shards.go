package dcp

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"tensorfs/formats/safetensors"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/lazy"
	"tensorfs/internal/model"
	"tensorfs/internal/parallel"
	"tensorfs/internal/parse/training"
)

// shardName has the rank, counted from 1, then the group of names and the number of groups.
var shardName = lazy.Regexp(`^shard-(\d{5,7})-model-(\d{5,7})-of-(\d{5,7})\.safetensors$`)

const offsetsKey = "DCP_SHARDING_INFO"

// A shard is the safetensors file of one rank and one group.
type shard struct{ rank, group, groups int }

func (s shard) String() string {
	return fmt.Sprintf("shard-%05d-model-%05d-of-%05d.safetensors", s.rank, s.group, s.groups)
}

// pieces are those of one tensor.
type pieces struct {
	dtype  tensor.DType
	boxes  array.Boxes
	places []place
	err    error // of a piece
}

// readShards reads what HuggingFaceStorageWriter(save_distributed=True) writes.
func readShards(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	var names []string
	var shards []shard
	for _, name := range folder.Files {
		if match := shardName().FindStringSubmatch(name); match != nil {
			number := func(i int) int { n, _ := strconv.Atoi(match[i]); return n }
			names, shards = append(names, name), append(shards, shard{number(1), number(2), number(3)})
		}
	}
	grid, err := newGrid(shards)
	if err != nil {
		return nil, err
	}
	files, err := folder.OpenAll(names)
	if err != nil {
		return nil, err
	}
	m, all := &tensor.Model{Format: format, Metadata: map[string]any{}}, map[string]*pieces{}
	const together = 16 // headers that are fetched side by side, and are in memory at once
	for first := 0; first < len(files) && ctx.Err() == nil; first += together {
		headers := make([]header, min(together, len(files)-first))
		err := parallel.Each(len(headers), together, func(i int) error {
			return folder.About(names[first+i], headers[i].read(files[first+i], grid.ranks == 1))
		})
		if err != nil {
			return nil, err
		}
		for i, h := range headers {
			if err := h.addTo(all, int32(first+i)); err != nil {
				return nil, folder.About(names[first+i], err)
			}
			maps.Copy(m.Metadata, h.Metadata)
		}
	}
	m.Version, _ = m.Metadata["DCP_VERSION"].(string)
	if err := checkVersion(m.Version); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t, err := all[name].tensor(name, files)
		if err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w%s", name, err, grid.suspects(shards[all[name].places[0].file].group))
		}
		m.Tensors = append(m.Tensors, t)
	}
	return m, grid.checkLoss(all, folder.Notes)
}

type header struct {
	*tensor.Model
	offsets map[string]struct {
		Saved []int64 `json:"saved_offsets"`
	}
}

// read takes a file without offsets for whole tensors, if there is no other rank.
func (h *header) read(file tensor.File, isOnlyRank bool) (err error) {
	if h.Model, err = safetensors.Parse(file); err != nil {
		return err
	}
	text, has := h.Metadata[offsetsKey].(string)
	delete(h.Metadata, offsetsKey)
	if (has || !isOnlyRank) && (json.Unmarshal([]byte(text), &h.offsets) != nil || h.offsets == nil) {
		return fault.Malformed("its metadata has no valid %s, which says where its pieces belong", offsetsKey)
	}
	return model.Validate(h.Model, file)
}

func (h *header) addTo(all map[string]*pieces, file int32) error {
	for i := range h.Tensors {
		t := &h.Tensors[i]
		start := h.offsets[t.Name].Saved
		if h.offsets == nil {
			start = make([]int64, len(t.Shape))
		}
		p := all[t.Name]
		if p == nil {
			p = &pieces{dtype: t.DType, boxes: array.Boxes{Shape: make(tensor.Shape, len(t.Shape))}}
			all[t.Name] = p
		}
		if len(start) != len(t.Shape) {
			return fault.Malformed("tensor %.100q: %s gives the offsets %v for a piece of shape %v", t.Name, offsetsKey, start, t.Shape)
		} else if t.DType != p.dtype || len(t.Shape) != len(p.boxes.Shape) {
			return fault.Malformed("tensor %.100q: its piece is %s %v, and another is %s of %d dimensions", t.Name, t.DType, t.Shape, p.dtype, len(p.boxes.Shape))
		}
		// Nothing states the whole shape. An empty piece counts, as it lies at the end of what earlier ranks have.
		for axis, length := range t.Shape {
			p.boxes.Shape[axis] = max(p.boxes.Shape[axis], start[axis]+length)
		}
		p.boxes.Add(start, t.Shape)
		p.places, p.err = append(p.places, place{offset: t.Parts[0].Offset, length: t.Parts[0].Length, file: file}), cmp.Or(p.err, t.Err())
	}
	return nil
}

func (p *pieces) tensor(name string, files []tensor.File) (tensor.Tensor, error) {
	return joined(name, p.dtype, p.boxes.Shape, func() *array.Array {
		if p.err != nil {
			return array.Failed(p.err)
		}
		return array.Assemble(p.dtype, &p.boxes, func(i int) *array.Array { return array.Of(p.part(i, files)) })
	})
}

func (p *pieces) part(i int, files []tensor.File) *tensor.Part {
	at := &p.places[i]
	_, size := p.boxes.At(i)
	return &tensor.Part{DType: p.dtype, Shape: size, Size: at.length, File: files[at.file], Offset: at.offset, Length: at.length}
}
