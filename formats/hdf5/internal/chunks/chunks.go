// Package chunks turns a chunked HDF5 dataset into one C-order array.
//
// The index is read as a stream, in the order of the grid of chunks, and each chunk is read through its filters
// as a stream too. Memory therefore depends on neither the number of chunks nor their size, except
// that an LZ4 chunk is held whole.
package chunks

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"

	"tensorfs/formats/hdf5/internal/field"
	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

var elementBytes = limit.Limit{Max: pieceBytes, Unit: "bytes in an element"}

// Filter is one entry of a filter pipeline message.
type Filter struct {
	ID     uint16
	Name   string
	Values []uint32
}

// Dataset is what an object header says about chunked data.
type Dataset struct {
	Layout                 []byte   // the body of the data layout message
	Filters                []Filter // in the order in which the writer applied them
	Shape                  tensor.Shape
	MaxShape               []uint64 // field.Undefined means unlimited; nil means the same as Shape
	Width                  int64    // of an element, in bytes
	Fill                   []byte   // one element, or nil for zeros
	OffsetSize, LengthSize int
	Base                   int64 // the offset within the step's input that the file's addresses count from
}

// New returns the step whose input is the whole file, and whose output is d in C order and the stored byte order.
// It reads nothing, and keeps d's slices.
func New(d Dataset) (tensor.Step, error) {
	if err := elementBytes.Check(uint64(d.Width)); err != nil {
		return nil, err
	}
	if d.Width == 0 || len(d.Fill) != 0 && int64(len(d.Fill)) != d.Width {
		return nil, fault.Malformed("the fill value has %d bytes, and an element %d", len(d.Fill), d.Width)
	}
	size, valid := slices.Concat(d.Shape, tensor.Shape{d.Width}).Elements()
	if !valid {
		return nil, fault.Malformed("the shape %v is impossible", d.Shape)
	}
	l, err := parseLayout(&d)
	if err != nil {
		return nil, err
	}
	if err := checkFilters(d.Filters, l.chunkBytes); err != nil {
		return nil, err
	}
	s := &step{Dataset: d, layout: l, size: size, bandBytes: bandBytes, grid: make([]int64, len(d.Shape))}
	if size == 0 {
		return s, nil
	}
	for i, dim := range d.Shape {
		s.grid[i] = ceilDiv(dim, l.chunk[i])
	}
	if l.index == implicitIndex || l.index == fixedArrayIndex || l.index == extensibleArrayIndex {
		if s.strides, err = s.arrayStrides(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

type step struct {
	Dataset
	layout
	size      int64
	bandBytes int64   // the memory limit for a band, and for a shuffled chunk
	grid      []int64 // chunks along each dimension
	strides   []int64 // of the grid, in an index that is an array
}

func (s *step) Size() int64 { return s.size }

func (s *step) Name() string {
	name := "chunked"
	for _, f := range s.Filters {
		name += "+" + filterNames[f.ID]
	}
	return name
}

func (s *step) Key() string {
	return fmt.Sprintf("chunked(%x)", sha256.Sum256(fmt.Appendf(nil, "%#v", s.Dataset)))
}

func (s *step) Decode(dst io.WriterAt, src *io.SectionReader) error {
	if s.size == 0 || s.address == field.Undefined {
		return Constant(s.size, s.Fill).Decode(dst, src)
	}
	f := &file{src: src, base: s.Base, size: max(src.Size()-s.Base, 0)}
	a := newAssembler(s, dst, &pipeline{step: s, file: f})
	if err := s.walk(f, a.add); err != nil {
		return err
	}
	return a.finish()
}

// chunkRecord is what an index holds for one chunk.
type chunkRecord struct {
	address, length uint64
	skipped         uint32 // a bit for each filter that was not applied
}

// A visitor receives a chunk and its coordinates in the grid. It must not keep cell.
type visitor func(cell []int64, e chunkRecord) error

func (s *step) walk(f *file, visit visitor) error {
	switch s.index {
	case btree1Index:
		return (&btree1{step: s, file: f, visit: visit}).node(s.address, anyLevel)
	case btree2Index:
		return s.walkBtree2(f, visit)
	case singleIndex:
		return visit(make([]int64, len(s.grid)), s.single)
	}
	return s.walkArray(f, visit)
}

func ceilDiv(positive, by int64) int64 { return (positive-1)/by + 1 }
