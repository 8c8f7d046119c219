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

// shardName captures the rank, the group of tensor names (both counted from 1) and the number of groups.
var shardName = lazy.Regexp(`^shard-(\d{5,7})-model-(\d{5,7})-of-(\d{5,7})\.safetensors$`)

const offsetsKey = "DCP_SHARDING_INFO"

// A shard is the safetensors file of one rank and one group.
type shard struct{ rank, group, groups int }

func (s shard) String() string {
	return fmt.Sprintf("shard-%05d-model-%05d-of-%05d.safetensors", s.rank, s.group, s.groups)
}

// pieces collects the pieces of one tensor from all files.
type pieces struct {
	dtype     tensor.DType
	boxes     array.Boxes
	locations []location
	err       error // the first error of any piece
}

// readShards reads what HuggingFaceStorageWriter(save_distributed=True) writes.
func readShards(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	var names []string
	var shards []shard
	for _, name := range folder.Files {
		if match := shardName().FindStringSubmatch(name); match != nil {
			number := func(i int) int { n, _ := strconv.Atoi(match[i]); return n }
			names = append(names, name)
			shards = append(shards, shard{rank: number(1), group: number(2), groups: number(3)})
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
	m := &tensor.Model{Format: format, Metadata: map[string]any{}}
	all := map[string]*pieces{}
	const batchSize = 16 // how many headers are fetched in parallel and held in memory
	for first := 0; first < len(files) && ctx.Err() == nil; first += batchSize {
		headers := make([]header, min(batchSize, len(files)-first))
		err := parallel.Each(len(headers), batchSize, func(i int) error {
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
			group := shards[all[name].locations[0].file].group
			return nil, fmt.Errorf("tensor %.100q: %w%s", name, err, grid.suspects(group))
		}
		m.Tensors = append(m.Tensors, t)
	}
	return m, grid.checkLoss(all, folder.Notes)
}

// A header is one parsed safetensors file, with the offset of each of its pieces in the whole tensor.
type header struct {
	*tensor.Model
	offsets map[string]struct {
		Saved []int64 `json:"saved_offsets"`
	}
}

// read parses a file. A file may lack the offsets only if there is a single rank; its tensors are then whole.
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
			return fault.Malformed("tensor %.100q: %s gives the offsets %v for a piece of shape %v",
				t.Name, offsetsKey, start, t.Shape)
		}
		if t.DType != p.dtype || len(t.Shape) != len(p.boxes.Shape) {
			return fault.Malformed("tensor %.100q: its piece is %s %v, and another is %s of %d dimensions",
				t.Name, t.DType, t.Shape, p.dtype, len(p.boxes.Shape))
		}
		// No file states the whole shape, so it is the furthest extent of any piece. An empty piece counts too,
		// because its offset is the end of what the earlier ranks have.
		for axis, length := range t.Shape {
			p.boxes.Shape[axis] = max(p.boxes.Shape[axis], start[axis]+length)
		}
		p.boxes.Add(start, t.Shape)
		part := &t.Parts[0]
		p.locations = append(p.locations, location{offset: part.Offset, length: part.Length, file: file})
		p.err = cmp.Or(p.err, t.Err())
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
	at := &p.locations[i]
	_, size := p.boxes.At(i)
	return &tensor.Part{
		DType: p.dtype, Shape: size, Size: at.length,
		File: files[at.file], Offset: at.offset, Length: at.length,
	}
}
