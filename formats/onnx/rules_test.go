package onnx

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"

	"tensorfs/formats/tensor"
)

func TestSparseIndicesMustRiseInsideTheShape(t *testing.T) {
	for _, c := range []struct {
		shape   tensor.Shape
		indices []int64
		valid   bool
	}{
		{tensor.Shape{2}, []int64{0, 5}, true},
		{tensor.Shape{2}, []int64{0, 6}, false},
		{tensor.Shape{2}, []int64{-1, 0}, false},
		{tensor.Shape{2}, []int64{3, 3}, false},
		{tensor.Shape{2, 2}, []int64{0, 2, 1, 0}, true},
		{tensor.Shape{2, 2}, []int64{0, 3, 1, 1}, false},
		{tensor.Shape{2, 2}, []int64{1, 0, 0, 2}, false},
	} {
		sparse := &tensor.Tensor{
			Layout: tensor.SparseCOO, Shape: tensor.Shape{2, 3},
			Parts: []tensor.Part{{DType: tensor.Int64, Shape: c.shape}},
		}
		err := checkSparse(sparse, func(*tensor.Part) (*io.SectionReader, error) {
			data, err := binary.Append(nil, binary.LittleEndian, c.indices)
			return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), err
		})
		if (err == nil) != c.valid {
			t.Errorf("%v: %v", c.indices, err)
		}
	}
}
