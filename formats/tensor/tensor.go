// Package tensor is the vocabulary that the format parsers share.
//
// A parser describes; it reads no payload. It returns a [Model] whose tensors
// are made of parts, and each [Part] says where its stored bytes are and which
// steps turn them into little-endian, C-order bytes. Nothing that a parser
// returns is changed afterwards, so all of it is safe for concurrent use.
package tensor

import (
	"io"
	"strings"
)

// Model is what the header of a model file says.
type Model struct {
	Format  string // "zt", "safetensors", ...
	Version string // the format's version, or "" if it has none
	// Metadata, like all attributes, holds nil, booleans, Go numbers, *big.Int,
	// json.Number, strings, []byte, slices of these and map[string]any.
	Metadata map[string]any
	Tensors  []Tensor // names may repeat where the format allows it

	// Guarded are ranges, such as whole shards, whose digests only a full
	// verification checks. The Name of each says what it is.
	Guarded []Part
	// Rules, if the format has any for data, returns the first one that t breaks.
	// open gives the bytes of one of t's parts.
	Rules func(t *Tensor, open func(*Part) (*io.SectionReader, error)) error
}

// Layouts that more than one format has. Others keep the source's name.
const (
	Dense     = "dense"
	SparseCSR = "sparse_csr"
	SparseCOO = "sparse_coo"
)

// Tensor is one named array. A [Dense] tensor has exactly one part, without a
// name, of the tensor's own type and shape.
type Tensor struct {
	Name       string
	DType      DType // with several parts, the type of the one that holds the values
	Shape      Shape
	Layout     string
	Attributes map[string]any
	Parts      []Part
	// Factor is the data of another tensor that this one's elements must be multiplied by, as in
	// a GGUF's NVFP4 weights. It is nil for nearly all tensors, and is not one of the Parts.
	Factor *Part
}

// Part is one array of bytes: the data of a dense tensor, or a component of another.
type Part struct {
	Name  string
	DType DType
	Shape Shape
	Size  int64 // bytes after all steps

	// The input of the steps is Length bytes of File, from Offset. A part that no single
	// range of a file holds has no File, and its Length bytes come from Computed instead.
	File           File
	Offset, Length int64
	Computed       Computation

	Steps  []Step  // applied in order; with none, the stored bytes are the part
	Digest *Digest // checked before the first byte is served
	// Err says why the header shows that this part cannot be served.
	// File may then be nil.
	Err error
}

// A Computation makes a part's bytes out of other parts, for example by joining or dequantising them.
// Only this module implements it. Package formats reads the bytes.
type Computation interface {
	// Extents yields the stored parts that the computation reads, in order. Each has a File.
	Extents(yield func(*Part) bool)
}

// Extents yields the ranges of files that reading the part reads, each as a part that has a File.
// A stored part yields itself.
func (p *Part) Extents(yield func(*Part) bool) {
	switch {
	case p.Computed != nil:
		p.Computed.Extents(yield)
	case p.File != nil:
		yield(p)
	}
}

// FirstExtent returns the first part that [Part.Extents] yields, or nil if there is none.
func (p *Part) FirstExtent() *Part {
	for first := range p.Extents {
		return first
	}
	return nil
}

// Encoding returns "raw", "computed", or the names of the steps joined by "+".
func (p *Part) Encoding() string {
	if p.Computed != nil {
		return "computed"
	}
	if len(p.Steps) == 0 {
		return "raw"
	}
	names := make([]string, len(p.Steps))
	for i, step := range p.Steps {
		names[i] = step.Name()
	}
	return strings.Join(names, "+")
}

// Size returns the bytes of all parts together.
func (t *Tensor) Size() int64 {
	var size int64
	for i := range t.Parts {
		size += t.Parts[i].Size
	}
	return size
}

// Err returns why the first unservable part is so, or nil.
func (t *Tensor) Err() error {
	for i := range t.Parts {
		if err := t.Parts[i].Err; err != nil {
			return err
		}
	}
	return nil
}

// Digest is a checksum that a file declares.
type Digest struct {
	Algorithm string // "crc32", "crc32c", "sha256", "xxh3", or any other name, which goes unchecked
	Sum       string // lower-case hex, most significant digit first
	// Decoded says that it covers the output of the first step, which then
	// writes in order, and not the stored bytes.
	Decoded bool
}

// String returns "algorithm:sum".
func (d Digest) String() string { return d.Algorithm + ":" + d.Sum }
