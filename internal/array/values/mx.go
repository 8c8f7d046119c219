package values

import (
	"cmp"

	"tensorfs/formats/tensor"
	"tensorfs/internal/parse/fault"
	"tensorfs/internal/parse/profile"
)

func planMX(t *tensor.Tensor) (opener, error) {
	data, scales, err := findDataAndScales(t)
	if err != nil {
		return nil, err
	}
	mx, err := profile.ReadMX(t, data.DType, scales.DType)
	if err != nil {
		return nil, fault.Malformed("%v", err)
	}
	split := splitAt(t.Shape, mx.Axis)
	if err := cmp.Or(holds(data, split.elements()), holds(scales, split.elements()/mx.Size)); err != nil {
		return nil, err
	}
	// The layout numbers the blocks as if each were contiguous, so even one block a lane has two readings.
	if split.inner > 1 {
		return nil, openOrder(t, mx.Axis)
	}
	elements, err := planFloat32(data)
	if data.DType == tensor.Int8 {
		elements, err = planPart(data, widenMXInt8, "real numbers")
	}
	factors, scalesErr := planFloat32(scales)
	return openScaled(consecutive(mx.Size), elements, constant(0).open, factors, &groups32), cmp.Or(err, scalesErr)
}

// widenMXInt8 follows the OCP Microscaling specification, whose INT8 has six bits after the point.
func widenMXInt8(dst []float32, src []byte) {
	for i, element := range src {
		dst[i] = float32(int8(element)) / 64
	}
}

func openOrder(t *tensor.Tensor, axis int64) error {
	return fault.Unsupported("the layout %s leaves open the order of the scales for groups along axis %d of shape %v; read the parts themselves",
		t.Layout, axis, t.Shape)
}
