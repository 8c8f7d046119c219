package zt

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"tensorfs/formats/tensor"
)

// layouts has a function for each layout of version 2, under the name that users see. It checks a tensor against the
// layout's rules, and sets the shapes of its parts until it finds a violation.
var layouts = map[string]func(*tensor.Tensor) error{
	tensor.Dense:     shapeDense,
	tensor.SparseCSR: shapeCSR,
	tensor.SparseCOO: shapeCOO,
	"mx":             shapeMX,
	"quant_group":    shapeQuantGroup,
}

// enforced reports whether violating the layout makes the whole file invalid. The ztensor library checks only these
// layouts, so it can write tensors that violate the others.
func enforced(layout string) bool { return layout == tensor.Dense || layout == "zt.sparse_csr/1" }

// applyLayout completes a tensor whose parts are vectors, sorted by name.
// After an error the tensor can still be served.
func applyLayout(t *tensor.Tensor, layout string) error {
	t.Layout = strings.TrimSuffix(strings.TrimPrefix(layout, "zt."), "/1")
	if t.Layout == tensor.Dense {
		t.Layout = layout // only "dense" itself is dense, not "zt.dense/1"
	}
	t.DType = cmp.Or(find(t, partValues), find(t, partData), &t.Parts[0]).DType
	if name, found := strings.CutPrefix(layout, "gguf."); found && strings.HasSuffix(name, "/1") {
		return shapeGGUF(t, strings.TrimSuffix(name, "/1"))
	}
	if setShapes := layouts[t.Layout]; setShapes != nil {
		return setShapes(t)
	}
	return nil
}

// exactParts checks the names of a tensor's parts against a sorted list.
func exactParts(t *tensor.Tensor, names ...string) error {
	if !slices.EqualFunc(t.Parts, names, func(part tensor.Part, name string) bool { return part.Name == name }) {
		return fmt.Errorf("its parts must be exactly %q", names)
	}
	return nil
}

// reshape gives a part the shape if its size agrees. A part of an unknown type stays a vector of bytes.
func reshape(part *tensor.Part, shape ...int64) error {
	if _, known := part.DType.Block(); !known {
		return nil
	}
	if size, possible := part.DType.Size(shape); !possible || size != part.Size {
		return fmt.Errorf("part %q holds %d bytes, which is not the size of %s %s",
			part.Name, part.Size, part.DType, tensor.Shape(shape))
	}
	part.Shape = shape
	return nil
}

func makeDense(t *tensor.Tensor, dtype tensor.DType) {
	t.Layout, t.DType = tensor.Dense, dtype
	part := &t.Parts[0]
	part.Name = ""
	part.DType = dtype
	part.Shape = t.Shape
}

var onlyData = []string{partData}

func shapeDense(t *tensor.Tensor) error {
	if err := exactParts(t, onlyData...); err != nil {
		return err
	}
	if err := reshape(&t.Parts[0], t.Shape...); err != nil {
		return err
	}
	makeDense(t, t.DType)
	return nil
}

func isIndex(part *tensor.Part) bool {
	return part.DType == tensor.Uint32 || part.DType == tensor.Uint64
}

func shapeCSR(t *tensor.Tensor) error {
	if err := exactParts(t, partIndices, partIndptr, partValues); err != nil {
		return err
	}
	indices, indptr, values := &t.Parts[0], &t.Parts[1], &t.Parts[2]
	if len(t.Shape) != 2 || t.Shape[0] == math.MaxInt64 {
		return fmt.Errorf("shape %s is not that of a matrix", t.Shape)
	}
	if !isIndex(indices) || indptr.DType != indices.DType {
		return errors.New("indices and indptr must be both u32 or both u64")
	}
	count := indices.Shape[0]
	return cmp.Or(reshape(indices, count), reshape(indptr, t.Shape[0]+1), reshape(values, count))
}

func shapeCOO(t *tensor.Tensor) error {
	if err := exactParts(t, partCoords, partValues); err != nil {
		return err
	}
	coords, values, rank := &t.Parts[0], &t.Parts[1], int64(len(t.Shape))
	if rank == 0 {
		return errors.New("a scalar cannot be sparse")
	}
	if !isIndex(coords) {
		return errors.New("coords must be u32 or u64")
	}
	count := coords.Shape[0] / rank
	if err := reshape(coords, rank, count); err != nil {
		return err
	}
	return reshape(values, count)
}
