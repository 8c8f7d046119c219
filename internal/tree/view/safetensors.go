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
		return values.Float32(m.Source).Labelled(m.Source.Name)
	}
	return array.Of(&m.Source.Parts[0]).Labelled(m.Source.Name)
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

// Safetensors is a whole model laid out as one file.
type Safetensors struct {
	*array.Array
	members []Member
	start   int64   // of the data
	ends    []int64 // of each member's data, from start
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
	header, err := stheader.Encode(Metadata(model), len(members), func(i int) *stheader.Entry { return &members[i].Entry }, page)
	var end int64
	for i := range members {
		end += members[i].Size()
		s.ends[i] = end
	}
	s.start = int64(len(header))
	s.Array = array.Prefix(header, array.Concat(s.ends, func(i int) *array.Array { return members[i].Array() }))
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
	var mu sync.Mutex
	var all, most int64     // bytes read, and the most from one member
	read := map[int]int64{} // by member, until it is found wanted
	told := make([]bool, len(s.members))
	return func(offset, length int64) {
		mu.Lock()
		defer mu.Unlock()
		for at, end := max(offset-s.start, 0), offset+length-s.start; at < end; {
			i := array.PieceAt(s.ends, at)
			n := min(end, s.ends[i]) - at
			if at += n; told[i] {
				continue
			}
			read[i] += n
			all, most = all+n, max(most, read[i])
			if told[i] = read[i] >= min(s.members[i].Size(), readAround) && all-most > readAround; told[i] {
				delete(read, i)
				wanted(s.members[i].Source.Name)
			}
		}
	}
}
