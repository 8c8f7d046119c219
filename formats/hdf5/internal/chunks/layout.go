package chunks

import (
	"slices"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// The kinds of index, as a layout message numbers them.
const (
	btree1Index = iota
	singleIndex
	implicitIndex
	fixedArrayIndex
	extensibleArrayIndex
	btree2Index
)

const (
	chunkedClass       = 2
	rawEdgesFlag       = 1
	filteredSingleFlag = 2
)

// layout is a data layout message of the chunked class.
type layout struct {
	chunk      []int64 // elements along each dimension
	chunkBytes int64
	index      uint64
	address    uint64 // of the index
	single     chunkRecord
	rawEdges   bool // chunks that reach past the dataset are not filtered
}

func parseLayout(d *Dataset) (layout, error) {
	var l layout
	var class, flags uint64
	var dims tensor.Shape // the last is the size of an element
	f := d.fields(d.Layout)
	takeDims := func(count, size uint64) {
		for range count {
			dims = append(dims, int64(f.Uint(int(size))))
		}
	}
	switch version, second := f.Uint(1), f.Uint(1); version {
	case 1, 2:
		class = f.Uint(1)
		f.Take(5)
		l.address = f.Address()
		takeDims(second, 4)
	case 3:
		count := f.Uint(1)
		class, l.address = second, f.Address()
		takeDims(count, 4)
	case 4, 5:
		class, flags = second, f.Uint(1)
		takeDims(f.Uint(1), f.Uint(1))
		if err := l.parseIndex(f, flags); err != nil {
			return l, err
		}
	default:
		return l, fault.Unsupported("data layout version %d", version)
	}
	rank := len(d.Shape)
	if f.Overrun || class != chunkedClass || flags > rawEdgesFlag|filteredSingleFlag {
		return l, fault.Malformed("the chunked layout message is damaged")
	}
	l.chunkBytes, _ = dims.Elements()
	if rank == 0 || len(dims) != rank+1 || dims[rank] != d.Width || l.chunkBytes == 0 {
		return l, fault.Malformed("chunks of %v do not fit the shape %v with elements of %d bytes",
			dims, d.Shape, d.Width)
	}
	l.chunk = slices.Clip(dims[:rank])
	l.rawEdges = flags&rawEdgesFlag != 0
	if flags&filteredSingleFlag == 0 {
		l.single.length = uint64(l.chunkBytes)
	}
	for i, dim := range d.Shape {
		if l.index == singleIndex && dim > l.chunk[i] {
			return l, fault.Malformed("a single chunk of %v cannot hold the shape %v", l.chunk, d.Shape)
		}
	}
	return l, nil
}

// parseIndex skips the parameters that the index repeats in its own header.
func (l *layout) parseIndex(f *field.Reader, flags uint64) error {
	l.index = f.Uint(1)
	switch l.index {
	case singleIndex:
		if flags&filteredSingleFlag != 0 {
			l.single.length = f.Length()
			l.single.skipped = uint32(f.Uint(4))
		}
	case implicitIndex:
	case fixedArrayIndex:
		f.Take(1)
	case extensibleArrayIndex:
		f.Take(5)
	case btree2Index:
		f.Take(6)
	default:
		if !f.Overrun {
			return fault.Unsupported("chunk index type %d", l.index)
		}
	}
	l.address = f.Address()
	l.single.address = l.address
	return nil
}

// parseChunkRecord reads a chunk's record in an array or a version 2 B-tree. The width of a filtered chunk's length
// field depends on the layout version and the chunk's size, so it is taken to be whatever the other fields leave over.
func (s *step) parseChunkRecord(record []byte) (chunkRecord, error) {
	f := s.fields(record)
	e := chunkRecord{address: f.Address(), length: uint64(s.chunkBytes)}
	if len(s.Filters) > 0 {
		e.length = f.Uint(max(f.Left()-4, 1))
		e.skipped = uint32(f.Uint(4))
	}
	if f.Overrun || f.Left() > 0 {
		return e, fault.Corrupt("the chunk index has entries of %d bytes, which do not fit the dataset", len(record))
	}
	return e, nil
}
