package view

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/values"
	"tensorfs/internal/parse/npy"
)

// ownDescr returns numpy's name for a tensor's type, if numpy can take its bytes as they are.
func ownDescr(t *tensor.Tensor) (string, bool) {
	if !values.IsLiteral(t) {
		return "", false
	}
	if _, known := t.DType.Block(); known {
		return npy.Descr(t.DType)
	}
	// Strings and dates out of numpy's own files keep its spelling.
	descr := t.DType.String()
	element, valid := npy.ParseType(descr)
	size, _ := element.Size(t.Shape)
	return descr, valid && strings.ContainsAny(descr[:1], "<|") && size == t.Size()
}

// IsWidened reports whether numpy lacks a tensor's type or layout, and its .npy holds float32 instead.
func IsWidened(t *tensor.Tensor) bool {
	_, own := ownDescr(t)
	return !own && values.Float32(t).Err == nil
}

// NPY returns t as a .npy file.
func NPY(t *tensor.Tensor) *array.Array {
	if descr, own := ownDescr(t); own {
		return array.Prefix(npy.Header(descr, t.Shape), array.Of(&t.Parts[0]))
	}
	return array.Prefix(npy.Header("<f4", t.Shape), Float32(t))
}
