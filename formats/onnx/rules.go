package onnx

import (
	"bufio"
	"encoding/binary"
	"io"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
)

// checkSparse enforces ONNX's one rule for data: a sparse tensor's indices lie within its shape, in increasing order.
func checkSparse(t *tensor.Tensor, open func(*tensor.Part) (*io.SectionReader, error)) error {
	if t.Layout != tensor.SparseCOO {
		return nil
	}
	indices := &t.Parts[0]
	if indices.DType != tensor.Int64 {
		return fault.Malformed("sparse indices must be int64, not %s", indices.DType)
	}
	data, err := open(indices)
	if err != nil {
		return err
	}
	axes := t.Shape
	if len(indices.Shape) == 1 {
		cells, _ := t.Shape.Elements()
		axes = tensor.Shape{cells}
	}
	reader := bufio.NewReaderSize(data, 64<<10)
	index := make([]int64, len(axes))
	previous := int64(-1)
	for value := range indices.Shape[0] {
		if err := binary.Read(reader, binary.LittleEndian, index); err != nil {
			return err
		}
		var cell int64
		for axis, size := range axes {
			if index[axis] < 0 || index[axis] >= size {
				return fault.Malformed("the index %v of value %d is outside the shape %v", index, value, t.Shape)
			}
			cell = cell*size + index[axis]
		}
		if cell <= previous {
			return fault.Malformed("indices must rise, but %v, of value %d, does not", index, value)
		}
		previous = cell
	}
	return nil
}
