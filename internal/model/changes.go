package model

import (
	"reflect"
	"slices"

	"tensorfs/formats/tensor"
)

// changes records which of a model's tensors differ from the stored model's.
type changes struct {
	header    *tensor.Model // the one that isChanged describes
	isChanged []bool        // by position
}

// ComparedWith returns m with a record of how it differs from stored, the model that transforms made it from.
func (m *Model) ComparedWith(stored *Model) *Model {
	compared := *m
	compared.changes = &changes{header: m.header, isChanged: make([]bool, len(m.header.Tensors))}
	for i := range m.header.Tensors {
		t := &m.header.Tensors[i]
		original, found := stored.Find(t.Name)
		compared.changes.isChanged[i] = !found || !isSameTensor(t, original)
	}
	return &compared
}

func isSameTensor(a, b *tensor.Tensor) bool {
	return a.DType == b.DType && a.Layout == b.Layout && slices.Equal(a.Shape, b.Shape) &&
		reflect.DeepEqual(a.Attributes, b.Attributes) && slices.EqualFunc(a.Parts, b.Parts, isSamePart)
}

func isSamePart(a, b tensor.Part) bool {
	isSameSource := a.File == b.File && a.Offset == b.Offset && a.Length == b.Length && a.Computed == b.Computed
	return isSameSource && a.Name == b.Name && a.DType == b.DType && slices.Equal(a.Shape, b.Shape) &&
		len(a.Steps) == len(b.Steps) && (a.Err == nil) == (b.Err == nil)
}

// IsChanged reports whether flags have made the model, so that it may differ from the stored one.
func (m *Model) IsChanged() bool { return m.changes != nil }

// IsTensorChanged reports whether the tensor at a position may differ from the stored tensor of its name.
func (m *Model) IsTensorChanged(position int) bool {
	return m.IsChanged() && (m.changes.header != m.header || m.changes.isChanged[position])
}
