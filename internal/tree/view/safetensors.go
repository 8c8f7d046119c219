package view

import (
	"fmt"
	"slices"
	"sync"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/names"
	"tensorfs/internal/write/stheader"
)

// Member is a tensor as safetensors holds it.
type Member struct {
	stheader.Entry
	Source  *tensor.Tensor
	Widened bool // to dense float32, as safetensors lacks its type or layout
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
func Members(tensors []tensor.Tensor) ([]Member, error) {
	members, wanted := make([]Member, len(tensors)), make([]string, len(tensors))
	for i := range tensors {
		t := &tensors[i]
		m, err := Member{Entry: stheader.Entry{DType: t.DType, Shape: t.Shape}, Source: t}, t.Err()
		if t.Layout != tensor.Dense || !stheader.Holds(t.DType, t.Shape) {
			m.DType, m.Widened, err = tensor.Float32, true, values.Float32(t).Err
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

// Safetensors is tensors laid out as one file: the header, and then each member's bytes.
type Safetensors struct {
	*array.Array
	Header  []byte
	Members []Member
	ends    []int64 // of each member's data, from the header's end
}

// What the length of a header is a multiple of.
const (
	Compact     = 8
	PageAligned = 4096 // with pages of its own, the header can be mapped without touching a tensor
)

// NewSafetensors lays a whole model out. It reads no data.
func NewSafetensors(model *tensor.Model) (*Safetensors, error) {
	members, err := Members(model.Tensors)
	if err != nil {
		return nil, err
	}
	return LayOut(members, Metadata(model), PageAligned)
}

// LayOut makes a file of members, which it sorts in place.
func LayOut(members []Member, metadata map[string]string, alignment int) (*Safetensors, error) {
	slices.SortFunc(members, func(a, b Member) int { return stheader.Compare(&a.Entry, &b.Entry) })
	header, err := stheader.Encode(metadata, len(members), func(i int) *stheader.Entry { return &members[i].Entry }, alignment)
	s := &Safetensors{Header: header, Members: members, ends: make([]int64, len(members))}
	var end int64
	for i := range members {
		end += members[i].Size()
		s.ends[i] = end
	}
	s.Array = array.Prefix(header, array.Concat(s.ends, func(i int) *array.Array { return members[i].Array().Labelled(members[i].Source.Name) }))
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

// Watch returns a function that is to be told of each read of one open file. It tells wanted of the tensors
// that a reader of several goes through. A reader of one also touches its neighbours, by shared pages and the kernel's readahead.
func (s *Safetensors) Watch(wanted func(name string)) func(offset, length int64) {
	const readAround = 4 << 20
	start := int64(len(s.Header))
	var mu sync.Mutex
	var all, most int64     // bytes read, and the most from one member
	read := map[int]int64{} // by member, until it is found wanted
	told := make([]bool, len(s.Members))
	return func(offset, length int64) {
		mu.Lock()
		defer mu.Unlock()
		for at, end := max(offset-start, 0), offset+length-start; at < end; {
			i := array.PieceAt(s.ends, at)
			n := min(end, s.ends[i]) - at
			if at += n; told[i] {
				continue
			}
			read[i] += n
			all, most = all+n, max(most, read[i])
			if told[i] = read[i] >= min(s.Members[i].Size(), readAround) && all-most > readAround; told[i] {
				delete(read, i)
				wanted(s.Members[i].Source.Name)
			}
		}
	}
}
