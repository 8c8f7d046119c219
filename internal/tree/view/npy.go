package view

import (
	"io"
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
	"tensorfs/internal/parse/npy"
)

// ownDescr returns how numpy spells a tensor's type, if numpy can take its bytes as they are.
func ownDescr(t *tensor.Tensor) (string, bool) {
	if t.Layout != tensor.Dense {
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
	return !own && values.Check(t) == nil
}

// NPYSize returns the length of what [OpenNPY] gives.
func NPYSize(t *tensor.Tensor) int64 {
	if descr, own := ownDescr(t); own {
		return int64(len(npy.Header(descr, t.Shape))) + t.Size()
	}
	return int64(len(npy.Header(float32Descr, t.Shape))) + Float32Size(t)
}

const float32Descr = "<f4"

// OpenNPY returns t as a .npy file.
func OpenNPY(store *content.Store, t *tensor.Tensor) (content.Reader, error) {
	descr, own := ownDescr(t)
	if !own {
		descr = float32Descr
	}
	data, err := openData(store, t, !own)
	if err != nil {
		return nil, err
	}
	return &prefixed{npy.Header(descr, t.Shape), data}, nil
}

func openData(store *content.Store, t *tensor.Tensor, widen bool) (content.Reader, error) {
	if widen {
		return OpenFloat32(store, t)
	}
	return store.Open(&t.Parts[0])
}

// prefixed is a header, and then data.
type prefixed struct {
	header []byte
	data   content.Reader
}

func (r *prefixed) start() int64 { return int64(len(r.header)) }
func (r *prefixed) Size() int64  { return r.start() + r.data.Size() }
func (r *prefixed) Close() error { return r.data.Close() }

func (r *prefixed) PieceEnd(offset int64) int64 {
	if offset < r.start() {
		return r.start()
	}
	return r.start() + content.PieceEnd(r.data, offset-r.start())
}

func (r *prefixed) ReadAt(p []byte, offset int64) (int, error) {
	n := copy(p, r.header[min(offset, r.start()):])
	if n == len(p) {
		return n, nil
	}
	if offset+int64(n) >= r.Size() {
		return n, io.EOF
	}
	more, err := r.data.ReadAt(p[n:], offset+int64(n)-r.start())
	return n + more, err
}

func (r *prefixed) Slice(offset, length int64) ([]byte, error) {
	if slicer, ok := r.data.(content.Slicer); ok && offset >= r.start() {
		return slicer.Slice(offset-r.start(), length)
	}
	return nil, nil
}

func (r *prefixed) Warm(offset, length int64) {
	if slicer, ok := r.data.(content.Slicer); ok && offset >= r.start() {
		slicer.Warm(offset-r.start(), length)
	}
}

func (r *prefixed) Pull(offset, length int64) {
	if slicer, ok := r.data.(content.Slicer); ok && offset >= r.start() {
		slicer.Pull(offset-r.start(), length)
	}
}
