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

// model opens the data files and describes the tensors. The only data that it reads is that of the items.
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
	if err := limit.Tensors.Check(uint64(len(x.stateDict) / 2)); err != nil {
		return nil, err
	}
	m := &tensor.Model{Format: format, Version: x.version}
	var items []item
	for i := 0; i < len(x.stateDict) && ctx.Err() == nil; i += 2 {
		if !isText(x.stateDict[i]) {
			return nil, folder.About(indexName,
				fault.Malformed("the name of its entry %d is no text, or is over %d bytes", i/2, pickle.MaxString))
		}
		name, description := pickle.Str(x.stateDict[i]), x.stateDict[i+1]
		id := x.names.id(name)
		locations := x.locations[id]
		delete(x.locations, id)
		if isItem(description, locations) {
			items = append(items, item{name: name, file: files[locations[0].file], location: locations[0].location})
			continue
		}
		t, err := x.tensor(name, description, locations, files)
		if err != nil {
			return nil, folder.About(indexName, fmt.Errorf("tensor %.100q: %w", name, err))
		}
		m.Tensors = append(m.Tensors, t)
	}
	return m, readItems(ctx, m, items, folder.Notes)
}

func isItem(description pickle.Value, locations []storageRecord) bool {
	hasTensorFields := torch.Field(description, "chunks") != nil || torch.Field(description, "size") != nil
	return !hasTensorFields && len(locations) == 1 && locations[0].offsets.bytes() == 0
}

func (x *index) tensor(
	name string, description pickle.Value, locations []storageRecord, files []tensor.File,
) (none tensor.Tensor, _ error) {
	chunks, hasChunks := pickle.Items(torch.Field(description, "chunks"))
	if !hasChunks {
		return none, fault.Malformed("it has neither chunks nor a place in storage_data")
	}
	x.budget -= int64(len(chunks))
	if x.budget < 0 {
		return none, fault.Malformed("it shares its list of chunks with more tensors than the file can describe")
	}
	shape, err := torch.Shape(torch.Field(description, "size"))
	if err != nil {
		return none, err
	}
	z := &zips{files: files, dtype: dtypeOf(torch.Field(description, "properties")), boxes: &array.Boxes{Shape: shape}}
	z.chunks = make([]chunk, 0, len(chunks))
	z.boxes.Grow(len(chunks))
	byOffsets := make(map[string]*location, len(locations))
	for i, p := range locations {
		byOffsets[string(x.numbers[p.offsets.start:p.offsets.end])] = &locations[i].location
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
		start := tensor.Shape(sides[:len(shape)])
		size := tensor.Shape(sides[len(shape):])
		if slices.Contains(size, 0) {
			continue
		}
		p := byOffsets[string(appendNumbers(make([]byte, 0, 64), start))]
		if p == nil {
			return none, fault.Malformed("storage_data has no place for its chunk at %v", start)
		}
		if bytes, _ := z.dtype.Size(size); bytes == p.length && !p.zstd && isBare(files[p.file], p) {
			return none, fault.Unsupported("it was saved with SerializationFormat.SAFETENSORS, " +
				"whose offsets do not locate the data; save it in the default format, or with HuggingFaceStorageWriter")
		}
		z.boxes.Add(start, size)
		z.chunks = append(z.chunks, chunk{location: *p})
	}
	return z.tensor(name)
}

// isBare reports whether the bytes at p are raw data and not a zip. The length alone cannot decide that: an expanded
// view stores fewer bytes than its shape needs, so its zip can be exactly as long as the raw data would be.
func isBare(file tensor.File, p *location) bool {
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

// joined makes a tensor from the array that assemble returns. Invalid boxes are an error for the whole model.
// A type that cannot be joined makes only this tensor unreadable.
func joined(name string, dtype tensor.DType, shape tensor.Shape, assemble func() *array.Array) (tensor.Tensor, error) {
	a := array.Failed(fault.Unsupported("its type %q is unknown", dtype))
	if _, known := dtype.Block(); known {
		a = assemble()
	}
	if a.Err != nil && !errors.Is(a.Err, tensor.ErrUnsupported) {
		return tensor.Tensor{}, a.Err
	}
	if a.Err != nil {
		parts := []tensor.Part{{DType: dtype, Shape: shape, Err: a.Err}}
		return tensor.Tensor{Name: name, DType: dtype, Shape: shape, Layout: tensor.Dense, Parts: parts}, nil
	}
	return a.Dense(name), nil
}
