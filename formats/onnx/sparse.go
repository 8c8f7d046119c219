package onnx

import (
	"slices"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// SparseTensorProto.
const (
	sparseValues  = 1<<3 | delimited
	sparseIndices = 2<<3 | delimited
	sparseDims    = 3<<3 | varint
)

type sparseProto struct {
	values, indices tensorProto
	hasIndices      bool
	shape           tensor.Shape
}

func (p *parser) sparseProto(s span, t *sparseProto) {
	for f := range p.fields(s) {
		switch {
		case f.key == sparseValues:
			p.tensorProto(f.span, &t.values)
		case f.key == sparseIndices:
			t.hasIndices = true
			p.tensorProto(f.span, &t.indices)
		case f.holds(sparseDims):
			t.shape = p.appendDims(t.shape, f)
		}
	}
}

// sparse keeps indices as stored: a row-major position for each value, or a row of coordinates.
func (p *parser) sparse(name string, t *sparseProto) tensor.Tensor {
	if !t.hasIndices {
		t.indices = tensorProto{typeID: typeInt64, shape: tensor.Shape{0}}
	}
	values, indices := p.part(name, &t.values), p.part(name, &t.indices)
	values.Name, indices.Name = "values", "indices"
	fits := len(values.Shape) == 1 && (slices.Equal(indices.Shape, values.Shape) ||
		slices.Equal(indices.Shape, tensor.Shape{values.Shape[0], int64(len(t.shape))}))
	if !fits && indices.Err == nil {
		indices.Err = fault.Malformed("indices %v do not place values %v in %v", indices.Shape, values.Shape, t.shape)
	}
	return tensor.Tensor{
		Name: name, DType: values.DType, Shape: t.shape, Layout: tensor.SparseCOO,
		Parts: []tensor.Part{indices, values},
	}
}
