// Package array has the lazy tensor that stands between the parsers and everything else.
//
// An [Array] is a description: making one reads nothing and costs little. [Of] describes a part that a
// parser found, and the other constructors make arrays of arrays, in any order:
//
//	As, Range        the same bytes under another type and shape, or a stretch of them
//	Concat, Prefix   several arrays in a row
//	Assemble         boxes of a tensor, from any files
//	Late             bytes whose place a header gives that is read only with them
//	Rows, Transpose  the same elements in another order
//	Compute, Cast    elements worked out from other arrays as they are read
//	Round            the last step of a computation, which a further one can undo
//	Cached, Decoded  bytes that take a whole pass to make, and so are kept in the cache
//
// A constructor never fails. An array that cannot be read has an Err, which all that is made from it inherits.
//
// Callers may rely on this: a read gives all the right bytes or an error that names the file; it computes
// only what it touches; and bytes that are stored as they are served stay a slice of the file's mapping.
// Opening checks and decodes the whole array, except that a row of pieces opens each when a read reaches it.
// A context ends only its own caller's wait. Work that readers share goes on until the model's files close.
package array

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"iter"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// An Array is a dense tensor whose little-endian, C-order bytes can be read at any offset. It never changes.
type Array struct {
	DType tensor.DType
	Shape tensor.Shape
	Size  int64 // in bytes
	Err   error // why the headers show that it cannot be read

	op     string // what it makes of its inputs, with every setting that changes a byte
	inputs iter.Seq[*Array]
	stored *tensor.Part // in place of inputs
	ends   []int64      // of the pieces that open one by one
	exact  *Array       // what [Round] made it from
	boxes  *Boxes       // of [Assemble]
	mapped bool         // its slices are of the source's mapping, and so outlive a reader

	inPieces  bool // it is, or is made from, what [Assemble] or [Concat] joins
	isPartial bool // it takes only some of its input
	audit     Audit

	find func(context.Context, *Store) (*Array, error) // of [Deferred]
	open func(context.Context, *Store) (opened, error)
	fill func(context.Context, *Store, io.WriterAt) error // if it goes through the cache
}

// derive starts an array that is made of inputs.
func derive(op string, dtype tensor.DType, shape tensor.Shape, inputs ...*Array) *Array {
	a := &Array{DType: dtype, Shape: shape, op: op, inputs: slices.Values(inputs)}
	for _, input := range inputs {
		a.Err, a.inPieces = cmp.Or(a.Err, input.Err), a.inPieces || input.inPieces
	}
	var fits bool
	if a.Size, fits = dtype.Size(shape); !fits && a.Err == nil {
		a.Err = fault.Unsupported("the shape %v is too large for a file of %s", shape, dtype)
	}
	return a
}

// Failed returns an array that cannot be read.
func Failed(err error) *Array { return &Array{Err: err} }

// WithErr returns a, with the first of errs that is not nil if it has no error of its own.
func (a *Array) WithErr(errs ...error) *Array {
	failed := *a
	if failed.Err = cmp.Or(a.Err, cmp.Or(errs...)); failed.Err != nil {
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

// Key is the same, in any process, only for arrays of the same bytes. The array must have no Err.
func (a *Array) Key() string { return a.key(false) }

// key holds digests only if they are checked, so that a mount that does not verify never vouches for one that does.
func (a *Array) key(verified bool) string {
	if a.inputs == nil && a.stored == nil {
		return "failed"
	} else if a.stored != nil {
		return storedKey(a.stored, verified)
	}
	if a.boxes != nil { // spelled out, a million pieces would make a key of a hundred megabytes
		sum := sha256.New()
		fmt.Fprint(sum, a.boxes.Shape, a.boxes.sides)
		for input := range a.inputs {
			fmt.Fprintln(sum, input.key(verified))
		}
		return fmt.Sprintf("%s[%x]", a.op, sum.Sum(nil))
	}
	var inputs []string
	for input := range a.inputs {
		inputs = append(inputs, fmt.Sprintf("%s %q %v", input.key(verified), input.DType, input.Shape))
	}
	return fmt.Sprintf("%s(%s)", a.op, strings.Join(inputs, ", "))
}

// Extents gives the stored parts that the array is made of.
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

// StoredBytes returns the length of all that [Array.Extents] gives.
func (a *Array) StoredBytes() (total int64) {
	for part := range a.Extents {
		total += min(part.Length, math.MaxInt64-total)
	}
	return total
}

// IsMapped reports whether the array is stored as it is served. Slices of it are then valid until its file closes.
func (a *Array) IsMapped() bool { return a.mapped }

// Raw returns the range of a file that is the array's bytes, or nil if they must be computed, or read for their digest.
func (a *Array) Raw() *tensor.Part {
	if a.stored == nil || a.Err != nil || Checkable(a.stored.Digest) {
		return nil
	}
	return a.stored
}
