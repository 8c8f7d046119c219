package formats

import (
	"fmt"
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/model"
)

// Tensor is a tensor of an open [Model], or a part of one, which is a dense tensor itself.
type Tensor struct {
	model *model.Model
	about *tensor.Tensor
	whole *Tensor // of a part
}

// Name returns the name of the tensor, or of the part.
func (t *Tensor) Name() string { return t.about.Name }

// DType returns the type of the elements. With several parts, it is that of the one that holds the values.
func (t *Tensor) DType() tensor.DType { return t.about.DType }

// Shape returns the dimensions, outermost first.
func (t *Tensor) Shape() tensor.Shape { return slices.Clone(t.about.Shape) }

// Elements returns the product of the dimensions.
func (t *Tensor) Elements() int64 {
	elements, _ := t.about.Shape.Elements()
	return elements
}

// Size returns the bytes of the data once it is decoded, of all parts together.
func (t *Tensor) Size() int64 { return t.about.Size() }

// Layout returns [tensor.Dense], or the name of a layout that has parts.
func (t *Tensor) Layout() string { return t.about.Layout }

// Attributes returns what the file says about the tensor, or nil. The caller must not change it.
func (t *Tensor) Attributes() map[string]any { return t.about.Attributes }

// Parts returns the parts of a tensor that is not dense, and nil for one that is.
func (t *Tensor) Parts() []*Tensor {
	if t.about.Layout == tensor.Dense {
		return nil
	}
	parts := make([]*Tensor, len(t.about.Parts))
	for i, part := range t.about.Parts {
		parts[i] = &Tensor{model: t.model, whole: t, about: new(values.Dense(part.Name, &t.about.Parts[i]))}
	}
	return parts
}

// Part returns the part of that name.
func (t *Tensor) Part(name string) (*Tensor, error) {
	for _, part := range t.Parts() {
		if part.Name() == name {
			return part, nil
		}
	}
	return nil, t.fail(fmt.Errorf("part %q: %w", name, ErrNotFound))
}

// Storage says where a dense tensor's bytes are kept.
type Storage struct {
	File           string // relative to the model's folder
	Offset, Length int64
	Encoding       string // "raw", or the steps that decode them, such as "zstd" or "deflate+byteswap"
	Digest         string // as "algorithm:hex", or "" if the file gives none
}

// Storage returns the place of a dense tensor or a part. One that a flag has made has only the Encoding "computed".
func (t *Tensor) Storage() (Storage, error) {
	part, err := t.data()
	if err != nil {
		return Storage{}, err
	}
	storage := Storage{Encoding: part.Encoding()}
	if part.File != nil {
		storage.File, storage.Offset, storage.Length = part.File.Name(), part.Offset, part.Length
	}
	if part.Digest != nil {
		storage.Digest = part.Digest.String()
	}
	return storage, nil
}

// data returns the one part of a dense tensor.
func (t *Tensor) data() (*tensor.Part, error) {
	if t.about.Layout != tensor.Dense {
		return nil, t.fail(fmt.Errorf("%w: the layout %q has its bytes in parts", ErrType, t.about.Layout))
	}
	return &t.about.Parts[0], t.fail(t.about.Err())
}

// fail names the model and the tensor before err, unless that is nil.
func (t *Tensor) fail(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s: %w", t.model.Source(), t.label(), err)
}

func (t *Tensor) label() string {
	if t.whole != nil {
		return fmt.Sprintf("%s, part %q", t.whole.label(), t.about.Name)
	}
	return fmt.Sprintf("tensor %q", t.about.Name)
}
