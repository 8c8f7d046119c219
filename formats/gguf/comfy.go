package gguf

import (
	"reflect"

	"tensorfs/formats/tensor"
	"tensorfs/internal/fault"
	"tensorfs/internal/fault/limit"
)

// ShapeKeyPrefix and a tensor's name make the key under which ComfyUI's converter keeps the
// tensor's true shape, after it has reshaped it to rows of 256 so that blocks fit.
const ShapeKeyPrefix = "comfy.gguf.orig_shape."

// restoreShapes gives reshaped tensors their true shapes, and returns the shapes that the table has for them.
// A tensor whose key is not a shape of as many elements gets an error.
func restoreShapes(tensors []tensor.Tensor, metadata map[string]any) map[string]tensor.Shape {
	tableShapes := map[string]tensor.Shape{}
	for i := range tensors {
		t := &tensors[i]
		key := ShapeKeyPrefix + t.Name
		if metadata[key] == nil || t.Err() != nil {
			continue
		}
		shape, isShape := shapeOf(metadata[key])
		elements, isValid := shape.Elements()
		if stored, _ := t.Shape.Elements(); !isShape || !isValid || elements != stored {
			t.Parts[0].Err = fault.Malformed("the key %.200q is not a shape of its %d elements", key, stored)
			continue
		}
		tableShapes[t.Name] = t.Shape
		t.Shape = shape
		t.Parts[0].Shape = shape
	}
	return tableShapes
}

// shapeOf reads an array of integers of any width.
func shapeOf(value any) (shape tensor.Shape, isShape bool) {
	sides := reflect.ValueOf(value)
	if sides.Kind() != reflect.Slice || int64(sides.Len()) > limit.Rank.Max {
		return nil, false
	}
	shape = make(tensor.Shape, sides.Len())
	for i := range shape {
		switch side := sides.Index(i); {
		case side.CanInt():
			shape[i] = side.Int()
		case side.CanUint():
			shape[i] = int64(side.Uint())
		default:
			return nil, false
		}
	}
	return shape, true
}
