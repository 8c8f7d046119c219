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
	model  *model.Model
	record *tensor.Tensor // what the header says
	whole  *Tensor        // the tensor that this is a part of, or nil
}

// Name returns the name of the tensor, or of the part.
func (t *Tensor) Name() string { return t.record.Name }

// DType returns the type of the elements. With several parts, it is that of the one that holds the values.
func (t *Tensor) DType() tensor.DType { return t.record.DType }

// Shape returns the dimensions, outermost first.
func (t *Tensor) Shape() tensor.Shape { return slices.Clone(t.record.Shape) }

// Elements returns the product of the dimensions.
func (t *Tensor) Elements() int64 {
	elements, _ := t.record.Shape.Elements()
	return elements
}

// Size returns the bytes of the data once it is decoded, of all parts together.
func (t *Tensor) Size() int64 { return t.record.Size() }

// Layout returns [tensor.Dense], or the name of a layout that has parts.
func (t *Tensor) Layout() string { return t.record.Layout }

// Attributes returns what the file says about the tensor, or nil. The caller must not change it.
func (t *Tensor) Attributes() map[string]any { return t.record.Attributes }

// Parts returns the parts of a tensor that is not dense, and nil for one that is.
func (t *Tensor) Parts() []*Tensor {
	if t.record.Layout == tensor.Dense {
		return nil
	}
	parts := make([]*Tensor, len(t.record.Parts))
	for i, part := range t.record.Parts {
		parts[i] = &Tensor{model: t.model, whole: t, record: new(values.Dense(part.Name, &t.record.Parts[i]))}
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

// Storage returns where a dense tensor or a part is stored.
// One that is computed or joined from pieces has only the Encoding "computed".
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
	if t.record.Layout != tensor.Dense {
		return nil, t.fail(fmt.Errorf("%w: the layout %q has its bytes in parts", ErrType, t.record.Layout))
	}
	return &t.record.Parts[0], t.fail(t.record.Err())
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
		return fmt.Sprintf("%s, part %q", t.whole.label(), t.record.Name)
	}
	return fmt.Sprintf("tensor %q", t.record.Name)
}
