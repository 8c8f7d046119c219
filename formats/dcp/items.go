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
	location
}

// Limits on the items that are read. Every mount reads them, and Megatron saves some for each layer and each rank.
const (
	maxItems          = 4096
	maxItemBytes      = 1 << 20
	maxTotalItemBytes = 16 << 20
)

// An itemResult is the outcome of reading an item.
type itemResult struct {
	value        any // for the model's metadata
	holdsTensors bool
	guarded      []tensor.Part // the zip members that have a CRC
	err          error
}

// readItems stores the items in m.Metadata, and adds notes about those that hold tensors or were not read.
func readItems(ctx context.Context, m *tensor.Model, items []item, notes *model.Notes) error {
	var wanted []int
	remaining := int64(maxTotalItemBytes)
	for i, it := range items {
		if it.length <= min(maxItemBytes, remaining) && len(wanted) < maxItems {
			wanted = append(wanted, i)
			remaining -= it.length
		}
	}
	results := make([]*itemResult, len(items))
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
			m.Metadata[it.name] = fmt.Sprintf("<%d bytes left out>", it.length)
			unread = append(unread, it.name)
		case r.err != nil:
			m.Metadata[it.name] = fmt.Sprintf("<not read: %v>", r.err)
			unread = append(unread, it.name)
			if !errors.Is(r.err, tensor.ErrUnsupported) { // so that verify reports the damage
				m.Guarded = append(m.Guarded, tensor.Part{Name: it.label(), Err: r.err})
			}
		default:
			m.Metadata[it.name] = r.value
			m.Guarded = append(m.Guarded, r.guarded...)
			if r.holdsTensors {
				holding = append(holding, it.name)
			}
		}
	}
	if len(holding) > 0 {
		notes.Addf("some items were saved whole, with tensors inside; the metadata lists those, "+
			"but they are not served: %s", names.Some(holding))
	}
	if len(unread) > 0 {
		notes.Addf("some items are too many, too large or damaged, and were not read, "+
			"so any tensors inside are not listed: %s", names.Some(unread))
	}
	return nil
}

func (it *item) label() string { return fmt.Sprintf("%s (%s)", it.file.Name(), it.name) }

// open parses the item's stored bytes. It returns nil if they decompress to more than the limit.
func (it *item) open(data []byte) *itemResult {
	if it.zstd {
		plain := make(codec.Buffer, min(maxZipOverhead+8*it.length, maxItemBytes))
		compressed := io.NewSectionReader(bytes.NewReader(data), 0, it.length)
		length, err := codec.ZstdUpTo(plain, compressed, int64(len(plain)))
		if errors.Is(err, codec.ErrLonger) {
			return nil
		}
		if err != nil {
			return &itemResult{err: err}
		}
		data = plain[:length]
	}
	// Limit the memory: a small pickle can expand enormously, and there are many items.
	saved, err := torch.OpenWithin(sectionOf(bytes.NewReader(data), 0, int64(len(data))), 32*int64(len(data)))
	if err != nil {
		return &itemResult{err: err}
	}
	tensors, value, err := saved.Walk(it.name, saved.Root)
	if err != nil {
		return &itemResult{err: err}
	}
	result := &itemResult{value: value, holdsTensors: len(tensors) > 0}
	if result.holdsTensors {
		leftOut := map[string]any{}
		for _, t := range tensors {
			leftOut[t.Name] = fmt.Sprintf("%s %v", t.DType, t.Shape)
		}
		result.value = map[string]any{"tensors_left_out": leftOut, "rest": value}
	}
	for _, member := range saved.Guarded() {
		member.Name = it.label()
		member.File = it.file
		member.Offset += it.offset
		if !it.zstd {
			result.guarded = append(result.guarded, member)
		}
	}
	return result
}
