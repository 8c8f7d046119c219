package tensor

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"sync/atomic"
	"unsafe"
)

// Array is data for a writer: little-endian elements in C order.
type Array struct {
	DType DType
	Shape Shape
	Size  int64 // in bytes; it must be what DType and Shape take, where the type is known
	// Open is called once each time that the array is written, and not before.
	Open func() (io.ReadCloser, error)
}

// FromBytes returns an array of data, which must not change until it is written.
func FromBytes(dtype DType, shape Shape, data []byte) Array {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	return Array{DType: dtype, Shape: shape, Size: int64(len(data)), Open: open}
}

// FromSlice returns an array of values, which must not change until it is written.
func FromSlice[T Number](shape Shape, values []T) Array {
	size := len(values) * int(unsafe.Sizeof(*new(T)))
	return FromBytes(DTypeOf[T](), shape, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), size))
}

// FromReader returns an array that can be written once. r must then give exactly its bytes.
func FromReader(dtype DType, shape Shape, r io.Reader) Array {
	size, _ := dtype.Size(shape)
	var used atomic.Bool
	return Array{DType: dtype, Shape: shape, Size: size, Open: func() (io.ReadCloser, error) {
		if used.Swap(true) {
			return nil, errors.New("its stream has been read already")
		}
		return io.NopCloser(r), nil
	}}
}

// Number is a Go type that a [DType] matches.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 |
		~float32 | ~float64 | ~complex64 | ~complex128
}

// DTypeOf returns the type whose elements are those of T.
func DTypeOf[T Number]() DType {
	return DType(reflect.TypeFor[T]().Kind().String()) // Go and numpy agree on the names
}
