// Package numeric has the inner loops: it converts, unpacks, scales and transposes elements.
//
// Every vector kernel has a portable twin that gives the same bits. The kernels are chosen one by one, from a table
// for each processor, and the build tag noasm leaves them all out. Only a NaN that arithmetic makes, as from
// infinity times 0, has bits that depend on the processor.
//
// A converter fills all of dst from src, which is little-endian, at any alignment, and holds len(dst) elements.
// A value that the target cannot hold is rounded once, to nearest even.
package numeric

import (
	"strings"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array/numeric/ggml"
)

// IsFloat reports whether a type is of real floats, of any width.
func IsFloat(dtype tensor.DType) bool {
	return strings.HasPrefix(string(dtype), "float") || dtype == tensor.BFloat16
}

// Float32 returns the converter of a real or block-quantised type, or nil for any other type.
// NaNs get the bits that numpy and ml_dtypes give them on x86-64.
func Float32(dtype tensor.DType) func(dst []float32, src []byte) {
	if convert := vectored[dtype]; convert != nil {
		return convert
	}
	switch dtype {
	case tensor.Float32:
		return fromFloat32
	case tensor.Float64:
		return fromFloat64[float32]
	}
	if convert := minifloats[dtype]; convert != nil {
		return convert
	}
	if convert := integers32[dtype]; convert != nil {
		return convert
	}
	return ggml.Dequantizer(dtype)
}

// Float64 returns the converter of a type that Float32 knows, or nil for any other type.
// Only integers beyond 2^53 are rounded. A block-quantised type gives its float32 values.
func Float64(dtype tensor.DType) func(dst []float64, src []byte) {
	if dtype == tensor.Float64 {
		return fromFloat64[float64]
	}
	if convert := integers64[dtype]; convert != nil {
		return convert
	}
	if convert := Float32(dtype); convert != nil {
		block, _ := dtype.Block()
		return throughFloat32(convert, block)
	}
	return nil
}

// Int64 returns the converter of bool or an integer type, or nil for any other type. A uint64 keeps its bits.
func Int64(dtype tensor.DType) func(dst []int64, src []byte) { return integersExact[dtype] }

func throughFloat32(convert func([]float32, []byte), block tensor.Block) func([]float64, []byte) {
	batchBytes := int(batchElements / block.Elements * block.Bytes)
	return func(dst []float64, src []byte) {
		batch := batches.Get().(*[batchElements]float32)
		defer batches.Put(batch)
		for len(dst) > 0 {
			narrow, size := batch[:min(len(dst), batchElements)], min(len(src), batchBytes)
			convert(narrow, src[:size])
			done := 0
			if vector.toFloat64 != nil {
				done = vector.toFloat64(dst[:len(narrow)], narrow)
			}
			for i := done; i < len(narrow); i++ {
				dst[i] = float64(narrow[i])
			}
			dst, src = dst[len(narrow):], src[size:]
		}
	}
}
