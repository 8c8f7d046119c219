package dcp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/array"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
	"tensorfs/internal/parse/pickle"
	"tensorfs/internal/parse/training"
)

// model opens the data files, and reads from them only the items that are no tensors.
func (x *index) model(ctx context.Context, folder *training.Folder) (*tensor.Model, error) {
	files, err := folder.OpenAll(x.files.all)
	if err != nil {
		return nil, err
	}
	for i, file := range files {
		if file.Size() < x.ends[i] {
			return nil, folder.About(file.Name(), fault.TooShort(file.Size(), x.ends[i]))
		}
	}
	if err := limit.Tensors.Check(uint64(len(x.entries) / 2)); err != nil {
		return nil, err
	}
	m := &tensor.Model{Format: format, Version: x.version}
	var items []item
	for i := 0; i < len(x.entries) && ctx.Err() == nil; i += 2 {
		if !isText(x.entries[i]) {
			return nil, folder.About(indexName, fault.Malformed("the name of its entry %d is no text, or is over %d bytes", i/2, pickle.MaxString))
		}
		name, about := pickle.Str(x.entries[i]), x.entries[i+1]
		id := x.names.id(name)
		places := x.places[id]
		delete(x.places, id)
		if isItem(about, places) {
			items = append(items, item{name, files[places[0].file], places[0].place})
			continue
		}
		t, err := x.tensor(name, about, places, files)
		if err != nil {
			return nil, folder.About(indexName, fmt.Errorf("tensor %.100q: %w", name, err))
		}
		m.Tensors = append(m.Tensors, t)
	}
	return m, readItems(ctx, m, items, folder.Notes)
}

func isItem(about pickle.Value, places []placed) bool {
	return len(places) == 1 && places[0].offsets.bytes() == 0 && torch.Field(about, "chunks") == nil && torch.Field(about, "size") == nil
}

func (x *index) tensor(name string, about pickle.Value, places []placed, files []tensor.File) (none tensor.Tensor, _ error) {
	chunks, hasChunks := pickle.Items(torch.Field(about, "chunks"))
	if !hasChunks {
		return none, fault.Malformed("it has neither chunks nor a place in storage_data")
	} else if x.budget -= int64(len(chunks)); x.budget < 0 {
		return none, fault.Malformed("it shares its list of chunks with more tensors than the file can describe")
	}
	shape, err := torch.Shape(torch.Field(about, "size"))
	if err != nil {
		return none, err
	}
	z := &zips{files: files, dtype: dtypeOf(torch.Field(about, "properties")), boxes: &array.Boxes{Shape: shape}}
	z.chunks = make([]chunk, 0, len(chunks))
	z.boxes.Grow(len(chunks))
	byOffsets := make(map[string]*place, len(places))
	for i, p := range places {
		byOffsets[string(x.numbers[p.offsets.start:p.offsets.end])] = &places[i].place
	}
	var sides []int64
	for _, each := range chunks {
		b, isBox := pickle.Shrunk(each).(*box)
		if isBox {
			sides = x.unpack(sides[:0], b.sides)
		}
		if !isBox || len(sides) != 2*len(shape) {
			return none, fault.Malformed("a chunk lacks offsets and sizes for its shape %v", shape)
		}
		start, size := tensor.Shape(sides[:len(shape)]), tensor.Shape(sides[len(shape):])
		if slices.Contains(size, 0) {
			continue
		}
		p := byOffsets[string(appendNumbers(make([]byte, 0, 64), start))]
		if p == nil {
			return none, fault.Malformed("storage_data has no place for its chunk at %v", start)
		} else if bytes, _ := z.dtype.Size(size); bytes == p.length && !p.zstd && isBare(files[p.file], p) {
			return none, fault.Unsupported("it was saved with SerializationFormat.SAFETENSORS, whose offsets do not locate the data; " +
				"save it in the default format, or with HuggingFaceStorageWriter")
		}
		z.boxes.Add(start, size)
		z.chunks = append(z.chunks, chunk{place: *p})
	}
	return z.tensor(name)
}

// isBare tells bytes without a zip around them from an expanded view whose zip happens to be as long.
func isBare(file tensor.File, p *place) bool {
	var magic [4]byte
	_, _ = file.ReadAt(magic[:], p.offset)
	return string(magic[:]) != "PK\x03\x04"
}

// dtypeOf reads TensorProperties, whose state is a tuple that starts with the type.
func dtypeOf(properties pickle.Value) tensor.DType {
	if o, isObject := properties.(*pickle.Object); isObject {
		if state, _ := pickle.Items(o.State); len(state) > 0 && pickle.Name(state[0]) != "" {
			return torch.DType(state[0])
		}
	}
	return torch.DType(torch.Field(properties, "dtype"))
}

// joined makes a tensor of what [array.Assemble] gave. Bad boxes refuse the model, and a type that cannot be joined only that tensor.
func joined(name string, dtype tensor.DType, shape tensor.Shape, assemble func() *array.Array) (tensor.Tensor, error) {
	a := array.Failed(fault.Unsupported("its type %q is unknown", dtype))
	if _, known := dtype.Block(); known {
		a = assemble()
	}
	if a.Err != nil && !errors.Is(a.Err, tensor.ErrUnsupported) {
		return tensor.Tensor{}, a.Err
	} else if a.Err != nil {
		return tensor.Tensor{Name: name, DType: dtype, Shape: shape, Layout: tensor.Dense, Parts: []tensor.Part{{DType: dtype, Shape: shape, Err: a.Err}}}, nil
	}
	return a.Dense(name), nil
}
