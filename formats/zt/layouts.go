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

// layouts has the rules of version 2's layouts, by the names that users see.
// Each gives the parts their shapes as far as the tensor keeps to it.
var layouts = map[string]func(*tensor.Tensor) error{
	tensor.Dense:     layDense,
	tensor.SparseCSR: layCSR,
	tensor.SparseCOO: layCOO,
	"mx":             layMX,
	"quant_group":    layQuantGroup,
}

// enforced reports whether a breach of the layout makes the file invalid.
// ztensor checks only these, and so writes tensors that break the others.
func enforced(layout string) bool { return layout == tensor.Dense || layout == "zt.sparse_csr/1" }

// applyLayout completes a tensor whose parts are vectors, sorted by name.
// After an error it is still fit to serve.
func applyLayout(t *tensor.Tensor, layout string) error {
	t.Layout = strings.TrimSuffix(strings.TrimPrefix(layout, "zt."), "/1")
	if t.Layout == tensor.Dense {
		t.Layout = layout // only the one spelling means dense
	}
	t.DType = cmp.Or(find(t, partValues), find(t, partData), &t.Parts[0]).DType
	if name, found := strings.CutPrefix(layout, "gguf."); found && strings.HasSuffix(name, "/1") {
		return layGGUF(t, strings.TrimSuffix(name, "/1"))
	}
	if lay := layouts[t.Layout]; lay != nil {
		return lay(t)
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
	t.Parts[0].Name, t.Parts[0].DType, t.Parts[0].Shape = "", dtype, t.Shape
}

var onlyData = []string{partData}

func layDense(t *tensor.Tensor) error {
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

func layCSR(t *tensor.Tensor) error {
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

func layCOO(t *tensor.Tensor) error {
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
