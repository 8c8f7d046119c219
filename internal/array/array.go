// Package array has the lazy tensor that stands between the parsers and everything else.
//
// An [Array] is a description: making one reads nothing and costs little. [Of] describes a part that a
// parser found, and the other constructors make arrays of arrays, in any order:
//
//	As, Range, RowRange     the same bytes under another type and shape, or a range of them
//	Concat, Prefix          several arrays, one after another
//	Assemble                a tensor from boxes, which may lie in any files
//	Deferred                bytes that are located by a header of their own, which is read only at open
//	PermuteRows, Transpose  the same elements in another order
//	Compute, Cast           elements computed from other arrays as they are read
//	Round                   the final rounding of a computation, which a further computation can skip
//	Cached, Decoded         bytes that take a whole pass to make, and so are kept in the disk cache
//
// A constructor never fails. An array that cannot be read has an Err, and so has every array made from it.
//
// # What callers may rely on
//
// A read gives all the right bytes, or an error that names the file. It computes only what it touches. Bytes that are
// stored as they are served can be had from the file's mapping, without a copy. Opening an array checks and decodes
// all of it, except that an array of pieces opens each piece when a read reaches it. A cancelled context ends only
// its own caller's wait: work that readers share goes on until the model's files close.
//
// # Waiting
//
// Arrays nest, so a read may wait for the work of its inputs, but never for that of an array made from it.
// Only work whose input needs no further work takes a decoder slot or a band slot, so waiting for one cannot deadlock.
// No mutex of this package is held while anything is read or decoded.
package array

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// An Array is a dense tensor whose little-endian, C-order bytes can be read at any offset. It never changes.
type Array struct {
	DType tensor.DType
	Shape tensor.Shape
	Size  int64 // in bytes
	Err   error // why the headers show that it cannot be read

	op     string           // names what it makes of its inputs, with every setting that changes a byte
	inputs iter.Seq[*Array] // nil for a stored range
	stored *tensor.Part     // the range of a file that it is, or nil
	ends   []int64          // the end offsets of the pieces that open one by one
	exact  *Array           // what [Round] made it from
	boxes  *Boxes           // set by [Assemble]
	audit  Audit            // set by [Array.Audited]

	mapped    bool // its bytes are a range of the source's mapping, which outlives any reader
	inPieces  bool // it is, or is made from, what [Assemble] or [Concat] joins
	isPartial bool // it takes only some of its input

	open func(context.Context, *Store) (opened, error)
	find func(context.Context, *Store) (*Array, error)    // set by [Deferred]
	fill func(context.Context, *Store, io.WriterAt) error // set by [Cached]
}

// derive starts an array that is made of inputs.
func derive(op string, dtype tensor.DType, shape tensor.Shape, inputs ...*Array) *Array {
	a := &Array{DType: dtype, Shape: shape, op: op, inputs: slices.Values(inputs)}
	for _, input := range inputs {
		a.Err = cmp.Or(a.Err, input.Err)
		a.inPieces = a.inPieces || input.inPieces
	}
	size, fits := dtype.Size(shape)
	a.Size = size
	if !fits && a.Err == nil {
		a.Err = fault.Unsupported("the shape %v is too large for a file of %s", shape, dtype)
	}
	return a
}

// Failed returns an array that cannot be read.
func Failed(err error) *Array { return &Array{Err: err} }

// WithErr returns a copy of a whose Err is a's own, or else the first of errs that is not nil.
func (a *Array) WithErr(errs ...error) *Array {
	failed := *a
	failed.Err = cmp.Or(a.Err, cmp.Or(errs...))
	if failed.Err != nil {
		failed.exact = nil
	}
	return &failed
}

// Labelled returns a, with a tensor's name in the errors of opening it.
func (a *Array) Labelled(name string) *Array {
	labelled := *a
	labelled.open = func(ctx context.Context, s *Store) (opened, error) {
		inner, err := a.open(ctx, s)
		if err != nil {
			return nil, fmt.Errorf("tensor %.100q: %w", name, err)
		}
		return inner, nil
	}
	return &labelled
}

// Elements returns the product of the dimensions.
func (a *Array) Elements() int64 {
	elements, _ := a.Shape.Elements()
	return elements
}

// Extents yields the stored parts that the array is made of. It implements [tensor.Computation].
func (a *Array) Extents(yield func(*tensor.Part) bool) { a.eachExtent(yield) }

func (a *Array) eachExtent(yield func(*tensor.Part) bool) bool {
	if a.stored != nil {
		return yield(a.stored)
	}
	if a.inputs != nil {
		for input := range a.inputs {
			if !input.eachExtent(yield) {
				return false
			}
		}
	}
	return true
}

// StoredBytes returns the total length of the array's extents.
func (a *Array) StoredBytes() (total int64) {
	for part := range a.Extents {
		total += min(part.Length, math.MaxInt64-total)
	}
	return total
}

// IsMapped reports whether the array is stored as it is served.
// What [Reader.MappedRange] gives of it is then valid until its file closes.
func (a *Array) IsMapped() bool { return a.mapped }

// Raw returns the range of a file that holds exactly the array's bytes.
// It returns nil if they must be computed, or checked against a digest.
func (a *Array) Raw() *tensor.Part {
	if a.stored == nil || a.Err != nil || Checkable(a.stored.Digest) {
		return nil
	}
	return a.stored
}
