package dcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/formats/torch"
	"tensorfs/internal/array/codec"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
	"tensorfs/internal/parallel"
)

// An item is a value that is no tensor, such as a step count. It has a zip of its own.
type item struct {
	name string
	file tensor.File
	place
}

// Every mount reads the items, and Megatron saves some for each layer and each rank.
const mostItems, mostItemBytes, mostBytesOfItems = 4096, 1 << 20, 16 << 20

// An opened item has its value for the metadata.
type opened struct {
	value        any
	holdsTensors bool
	guarded      []tensor.Part
	err          error
}

// readItems gives m its metadata, and notes the items that hold tensors or might.
func readItems(ctx context.Context, m *tensor.Model, items []item, notes *model.Notes) error {
	var wanted []int
	room := int64(mostBytesOfItems)
	for i, it := range items {
		if it.length <= min(mostItemBytes, room) && len(wanted) < mostItems {
			wanted, room = append(wanted, i), room-it.length
		}
	}
	results := make([]*opened, len(items))
	err := parallel.Each(len(wanted), 16, func(i int) error {
		it := &items[wanted[i]]
		stored := make([]byte, it.length)
		if _, err := io.ReadFull(io.NewSectionReader(it.file, it.offset, it.length), stored); err != nil {
			return fmt.Errorf("its file %q: %w", it.file.Name(), err)
		}
		results[wanted[i]] = it.open(stored)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	m.Metadata = make(map[string]any, len(items))
	var holding, unread []string
	for i, it := range items {
		switch r := results[i]; {
		case r == nil:
			m.Metadata[it.name], unread = fmt.Sprintf("<%d bytes left out>", it.length), append(unread, it.name)
		case r.err != nil:
			m.Metadata[it.name], unread = fmt.Sprintf("<not read: %v>", r.err), append(unread, it.name)
			if !errors.Is(r.err, tensor.ErrUnsupported) { // for verify to fail
				m.Guarded = append(m.Guarded, tensor.Part{Name: it.label(), Err: r.err})
			}
		default:
			if m.Metadata[it.name], m.Guarded = r.value, append(m.Guarded, r.guarded...); r.holdsTensors {
				holding = append(holding, it.name)
			}
		}
	}
	if len(holding) > 0 {
		notes.Addf("some items were saved whole, with tensors inside; the metadata lists those, but they are not served: %s", names.Some(holding))
	}
	if len(unread) > 0 {
		notes.Addf("some items are too many, too large or damaged, and were not read, so any tensors inside are not listed: %s", names.Some(unread))
	}
	return nil
}

func (it *item) label() string { return fmt.Sprintf("%s (%s)", it.file.Name(), it.name) }

// open returns nil for an item that decompresses to too much.
func (it *item) open(data []byte) *opened {
	if it.zstd {
		plain := make(codec.Buffer, min(mostOverhead+8*it.length, mostItemBytes))
		length, err := codec.ZstdUpTo(plain, io.NewSectionReader(bytes.NewReader(data), 0, it.length), int64(len(plain)))
		if errors.Is(err, codec.ErrLonger) {
			return nil
		} else if err != nil {
			return &opened{err: err}
		}
		data = plain[:length]
	}
	// A small pickle can unfold to a great deal, and there are many.
	saved, err := torch.OpenWithin(sectionOf(bytes.NewReader(data), 0, int64(len(data))), 32*int64(len(data)))
	if err != nil {
		return &opened{err: err}
	}
	tensors, value, err := saved.Walk(it.name, saved.Root)
	if err != nil {
		return &opened{err: err}
	}
	result := &opened{value: value, holdsTensors: len(tensors) > 0}
	if result.holdsTensors {
		leftOut := map[string]any{}
		for _, t := range tensors {
			leftOut[t.Name] = fmt.Sprintf("%s %v", t.DType, t.Shape)
		}
		result.value = map[string]any{"tensors_left_out": leftOut, "rest": value}
	}
	for _, member := range saved.Guarded() {
		if member.Name, member.File, member.Offset = it.label(), it.file, it.offset+member.Offset; !it.zstd {
			result.guarded = append(result.guarded, member)
		}
	}
	return result
}
