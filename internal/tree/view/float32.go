// Package view presents tensors as float32, as .npy files and as one
// safetensors file. All three are computed as they are read, at any offset.
package view

import (
	"io"
	"unsafe"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/values"
	"tensorfs/internal/content"
)

const floatSize = 4

// Float32Size returns the length of what [OpenFloat32] gives, or 0 if no file could be as long.
func Float32Size(t *tensor.Tensor) int64 {
	size, _ := tensor.Float32.Size(t.Shape)
	return size
}

// OpenFloat32 returns the values of t as dense, little-endian float32.
func OpenFloat32(store *content.Store, t *tensor.Tensor) (content.Reader, error) {
	if t.Layout == tensor.Dense && t.DType == tensor.Float32 {
		return store.Open(&t.Parts[0])
	}
	reader, err := values.Open(store, t)
	if err != nil {
		return nil, err
	}
	return &floats{reader, Float32Size(t)}, nil
}

// floats gives values as bytes. It takes the machine to be little-endian.
type floats struct {
	values.Reader[float32]
	size int64
}

func (r *floats) Size() int64 { return r.size }

func (r *floats) ReadAt(p []byte, offset int64) (n int, err error) {
	if rest := max(r.size-offset, 0); int64(len(p)) > rest {
		p, err = p[:rest], io.EOF
	}
	if len(p) == 0 {
		return 0, err
	}
	skip := offset % floatSize
	count := (skip + int64(len(p)) + floatSize - 1) / floatSize
	start := unsafe.Pointer(&p[0])
	inPlace := skip == 0 && len(p)%floatSize == 0 && uintptr(start)%floatSize == 0
	if !inPlace {
		start = unsafe.Pointer(&make([]float32, count)[0])
	}
	if err := r.Read(unsafe.Slice((*float32)(start), count), offset/floatSize); err != nil {
		return 0, err
	}
	if !inPlace {
		copy(p, unsafe.Slice((*byte)(start), count*floatSize)[skip:])
	}
	return len(p), err
}
