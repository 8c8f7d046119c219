package values

import (
	"cmp"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/profile"
	"tensorfs/internal/fault"
)

func mx(t *tensor.Tensor) *array.Array {
	data, scales := findPart(t, "data"), findPart(t, "scales")
	blocks, err := profile.ReadMX(t, data.DType, scales.DType)
	if err := cmp.Or(data.Err, scales.Err, malformed(err)); err != nil {
		return array.Failed(err)
	}
	split := splitAt(t.Shape, blocks.Axis)
	elements, factors := counted(data, split.elements()), counted(scales, split.elements()/blocks.Size)
	if data.DType == tensor.Int8 {
		elements = array.Convert("mx-int8", elements, tensor.Block{Elements: 1, Bytes: 1}, widenMXInt8)
	}
	values := scaled(t.Shape, consecutive(blocks.Size), elements, nil, factors, tensor.Float32)
	// The layout defines the order of the scales only where each block's elements are neighbours in the file.
	if split.inner > 1 {
		return values.WithErr(undefinedOrder(t, blocks.Axis))
	}
	return values
}

// widenMXInt8 follows the OCP Microscaling specification, whose INT8 has six bits after the point.
func widenMXInt8(dst []float32, src []byte) {
	for i, element := range src {
		dst[i] = float32(int8(element)) / 64
	}
}

func malformed(err error) error {
	if err == nil {
		return nil
	}
	return fault.Malformed("%v", err)
}

func undefinedOrder(t *tensor.Tensor, axis int64) error {
	return fault.Unsupported("the layout %s leaves open the order of the scales for groups along axis %d "+
		"of shape %v; read the parts themselves", t.Layout, axis, t.Shape)
}
