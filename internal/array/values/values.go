// Package values reads any real-valued tensor as dense float32, from any
// position: narrow types widened, quantised ones dequantised, sparse ones
// filled out. A read computes only the blocks that it touches.
package values

import (
	"errors"
	"regexp"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/content"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/limit"
)

// Reader gives a tensor's elements in C order. It is safe for concurrent use until Close.
type Reader[T any] interface {
	// Read fills dst with the elements from first on, which the tensor must have.
	Read(dst []T, first int64) error
	Close() error
}

// An opener opens, decodes and checks what a tensor's values are computed from.
type opener func(*content.Store) (Reader[float32], error)

// layouts has, for each layout that defines its values, the function that checks
// a tensor's header against it. That reads no data, and trusts no attribute or shape.
var layouts = map[string]func(*tensor.Tensor) (opener, error){
	tensor.Dense:         planDense,
	tensor.SparseCOO:     planSparse,
	tensor.SparseCSR:     planSparse,
	"sparse_csc":         planSparse,
	"sparse_bsr":         planSparse,
	"sparse_bsc":         planSparse,
	"mx":                 planMX,
	"quant_group":        planQuantGroup,
	"per_tensor_affine":  planPerTensorAffine,
	"per_channel_affine": planPerChannelAffine,
}

// IsComplex reports whether a tensor's values are not real, and so have no float32 form.
func IsComplex(t *tensor.Tensor) bool {
	return strings.Contains(t.DType.String(), "complex") || strings.HasPrefix(t.DType.String(), "<c") // as numpy spells long ones
}

// HoldsNoNumbers reports whether a tensor is of strings, objects, dates or a type
// that is unknown. That is no damage, but leaves nothing to compute with.
func HoldsNoNumbers(t *tensor.Tensor) bool {
	_, known := t.DType.Block()
	return IsBlank(t) || t.Err() == nil && !known && t.Layout == tensor.Dense
}

// These go by text, which is all that a copied tree keeps of a type or an error.
var (
	notNumbers = regexp.MustCompile(`^(string|object|link|reference|[<>|=]?[OSU]\d*)$`)
	savedEmpty = regexp.MustCompile(`from the meta device|dataspace is null`)
)

// IsBlank reports whether t has an error only because it is strings, objects or a link, or was
// saved without data. A command may pass over it with a note; any other error may hide weights.
func IsBlank(t *tensor.Tensor) bool {
	err := t.Err()
	return t.Size() == 0 && errors.Is(err, tensor.ErrUnsupported) &&
		(notNumbers.MatchString(t.DType.String()) || savedEmpty.MatchString(err.Error()))
}

// Check returns why the header shows that t has no float32 form, or nil.
func Check(t *tensor.Tensor) error {
	_, err := plan(t)
	return err
}

// CheckScan refuses a pass over all elements of t if they are out of all proportion to its stored bytes.
func CheckScan(t *tensor.Tensor) error {
	var stored int64
	for i := range t.Parts {
		stored += t.Parts[i].Length
	}
	return limit.Expansion(stored, "values").Check(uint64(product(t.Shape)))
}

// Open returns the values of t.
func Open(store *content.Store, t *tensor.Tensor) (Reader[float32], error) {
	open, err := plan(t)
	if err != nil {
		return nil, err
	}
	return open(store)
}

func plan(t *tensor.Tensor) (opener, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	if _, fits := tensor.Float32.Size(t.Shape); !fits {
		return nil, fault.Unsupported("the shape %v is too large for a file of float32", t.Shape)
	}
	if planLayout := layouts[t.Layout]; planLayout != nil {
		return planLayout(t)
	}
	return nil, fault.Unsupported("the layout %.80q does not define how its parts give values; read the parts themselves", t.Layout)
}

func planDense(t *tensor.Tensor) (opener, error) {
	if block, _ := t.DType.Block(); block.Elements > 1 && t.Attributes["byte_order"] == any("big") {
		return nil, fault.Unsupported("a big-endian GGUF file leaves open the byte order of the scales in its %s blocks", t.DType)
	}
	return planFloat32(&t.Parts[0])
}

// find returns the part of that name.
func find(t *tensor.Tensor, name string) (*tensor.Part, error) {
	for i := range t.Parts {
		if t.Parts[i].Name == name {
			return &t.Parts[i], nil
		}
	}
	return nil, fault.Malformed("a %s tensor needs the part %q", t.Layout, name)
}
