package view

import (
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
	"tensorfs/internal/names"
	"tensorfs/internal/write/stheader"
)

// Member is a tensor as safetensors holds it.
type Member struct {
	stheader.Entry
	Source  *tensor.Tensor
	Widened bool // to dense float32, as safetensors lacks its type or layout
}

// Open returns the member's bytes.
func (m *Member) Open(store *content.Store) (content.Reader, error) {
	reader, err := openData(store, m.Source, m.Widened)
	if err != nil {
		return nil, fmt.Errorf("tensor %.100q: %w", m.Source.Name, err)
	}
	return reader, nil
}

// Members fits tensors into safetensors, in their order. A name that is taken,
// or is not allowed there, ends in "~2". It fails on a tensor that cannot go in.
func Members(tensors []tensor.Tensor) ([]Member, error) {
	members, wanted := make([]Member, len(tensors)), make([]string, len(tensors))
	for i := range tensors {
		t := &tensors[i]
		m, err := Member{Entry: stheader.Entry{DType: t.DType, Shape: t.Shape}, Source: t}, t.Err()
		if t.Layout != tensor.Dense || !stheader.Holds(t.DType, t.Shape) {
			m.DType, m.Widened, err = tensor.Float32, true, values.Check(t)
		}
		if err != nil {
			return nil, fmt.Errorf("safetensors cannot hold tensor %.100q: %w", t.Name, err)
		}
		members[i], wanted[i] = m, t.Name
	}
	for i, name := range names.Unique(wanted, stheader.MetadataKey) {
		members[i].Name = name
	}
	return members, nil
}

// Safetensors is a whole model laid out as one file.
type Safetensors struct {
	header  []byte
	members []Member
	ends    []int64 // of each member's data, from the end of the header
}

// NewSafetensors lays a model out. It reads no data.
func NewSafetensors(model *tensor.Model) (*Safetensors, error) {
	members, err := Members(model.Tensors)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(members, func(a, b Member) int { return stheader.Compare(&a.Entry, &b.Entry) })
	s := &Safetensors{members: members, ends: make([]int64, len(members))}
	// With pages of its own, the header can be mapped without touching a tensor.
	const page = 4096
	s.header, err = stheader.Encode(Metadata(model), len(members), func(i int) *stheader.Entry { return &members[i].Entry }, page)
	var end int64
	for i := range members {
		end += members[i].Size()
		s.ends[i] = end
	}
	return s, err
}

// Metadata returns a model's metadata as safetensors holds it.
func Metadata(model *tensor.Model) map[string]string {
	metadata := stheader.Text(model.Metadata)
	if _, given := metadata["format"]; !given {
		metadata["format"] = "pt" // some loaders refuse a file without it
	}
	return metadata
}

// Size returns the length of the file.
func (s *Safetensors) Size() int64 { return int64(len(s.header)) + s.start(len(s.members)) }

func (s *Safetensors) start(member int) int64 {
	if member == 0 {
		return 0
	}
	return s.ends[member-1]
}

// Open returns the file. Each tensor is checked and decoded when a read first touches it,
// and opening is told of those that a reader of several goes through.
func (s *Safetensors) Open(store *content.Store, opening func(name string)) (content.Reader, error) {
	var last tensor.File
	for i := range s.members {
		for j := range s.members[i].Source.Parts {
			if part := &s.members[i].Source.Parts[j]; part.File != last {
				if err := content.CheckSource(part); err != nil {
					return nil, err
				}
				last = part.File
			}
		}
	}
	return &prefixed{s.header, &joined{Safetensors: s, store: store, opening: opening, held: content.NewHolder[*openMember](store)}}, nil
}
