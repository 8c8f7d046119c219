package view

import (
	"fmt"
	"slices"

	"tensorfs/formats/safetensors/stheader"
	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
	"tensorfs/internal/names"
)

// Member is a tensor as safetensors holds it.
type Member struct {
	stheader.Record
	Source  *tensor.Tensor
	Widened bool // to dense float32, as safetensors lacks its type or layout
	Renamed bool // as its name is taken or not allowed
}

// Array returns the member's bytes.
func (m *Member) Array() *array.Array {
	if m.Widened {
		return values.Float32(m.Source)
	}
	return array.Of(&m.Source.Parts[0])
}

// Members fits tensors into safetensors, in their order. A name that is taken,
// or is not allowed there, ends in "~2". It fails on a tensor that cannot go in.
// The tensors of a pipeline's component lose its name.
func Members(tensors []tensor.Tensor, component string) ([]Member, error) {
	members, wanted := make([]Member, len(tensors)), make([]string, len(tensors))
	for i := range tensors {
		t := &tensors[i]
		m := Member{Record: stheader.Record{DType: t.DType, Shape: t.Shape}, Source: t}
		err := t.Err()
		if !values.IsLiteral(t) || !stheader.Holds(t.DType, t.Shape) {
			m.DType, m.Widened = tensor.Float32, true
			err = values.Float32(t).Err
		}
		if err != nil {
			return nil, fmt.Errorf("safetensors cannot hold tensor %.100q: %w", t.Name, err)
		}
		members[i] = m
		wanted[i] = t.Name
		if component != "" {
			wanted[i] = t.Name[len(component)+1:]
		}
	}
	for i, name := range names.Unique(wanted, stheader.MetadataKey) {
		members[i].Name, members[i].Renamed = name, name != wanted[i]
	}
	return members, nil
}

// Safetensors is tensors laid out as one file: the header, and then each member's bytes.
type Safetensors struct {
	*File
	Members []Member
}

// Alignments of the data that follows a header.
const (
	Compact     = 8
	PageAligned = 4096 // with pages of its own, the header can be mapped without touching a tensor
)

// NewSafetensors lays a whole model out, or one component of a pipeline. It reads no data.
func NewSafetensors(header *tensor.Model, component string) (*File, error) {
	header = model.OfComponent(header, component)
	members, err := Members(header.Tensors, component)
	if err != nil {
		return nil, err
	}
	whole, err := LayOut(members, Metadata(header), PageAligned)
	return whole.File, err
}

// LayOut makes a file of members, which it sorts in place.
func LayOut(members []Member, metadata map[string]string, alignment int) (*Safetensors, error) {
	slices.SortFunc(members, func(a, b Member) int { return stheader.Compare(&a.Record, &b.Record) })
	return LayOutInOrder(members, metadata, alignment, 0)
}

// LayOutInOrder makes a file whose data starts at a multiple of alignment, plus remainder.
func LayOutInOrder(members []Member, metadata map[string]string, alignment, remainder int) (*Safetensors, error) {
	recordAt := func(i int) *stheader.Record { return &members[i].Record }
	header, err := stheader.Encode(metadata, len(members), recordAt, alignment, remainder)
	describe := func(i int) (string, int64) { return members[i].Source.Name, members[i].Size() }
	file := newFile(header, len(members), describe, func(i int) *array.Array { return members[i].Array() })
	return &Safetensors{file, members}, err
}

// Metadata returns a model's metadata as safetensors holds it.
func Metadata(header *tensor.Model) map[string]string {
	metadata := stheader.Text(header.Metadata)
	if _, given := metadata["format"]; !given {
		metadata["format"] = "pt" // some loaders refuse a file without it
	}
	return metadata
}
