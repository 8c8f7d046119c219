package diff

import (
	"encoding/binary"

	"tensorfs/formats/tensor"
	"tensorfs/internal/array"
	"tensorfs/internal/array/numeric"
)

// An exactChunk holds values of any type exactly, each as real + rest + i*imag.
// rest is what float64 drops of a 64-bit integer.
type exactChunk struct{ real, rest, imag []float64 }

var componentTypes = map[tensor.DType]tensor.DType{tensor.Complex64: tensor.Float32, tensor.Complex128: tensor.Float64}

// fitsFloat64 reports whether real alone holds a's values.
func fitsFloat64(a *array.Array) bool {
	return a.DType != tensor.Int64 && a.DType != tensor.Uint64 && componentTypes[a.DType] == ""
}

// exactly returns the three arrays of an [exactChunk].
func exactly(a *array.Array) []*array.Array {
	block, _ := a.DType.Block()
	zeros := array.Constant(0.0, a.Shape)
	if half := componentTypes[a.DType]; half != "" {
		widen := numeric.Float64(half)
		component := func(op string, offset int64) *array.Array {
			return array.Convert(op, a, block, func(dst []float64, src []byte) {
				for i := range dst {
					widen(dst[i:i+1], src[int64(i)*block.Bytes+offset:])
				}
			})
		}
		return []*array.Array{component("real", 0), zeros, component("imag", block.Bytes/2)}
	}
	rest := zeros
	if !fitsFloat64(a) {
		rest = array.Convert("rest", a, block, func(dst []float64, src []byte) {
			for i := range dst {
				v := int64(binary.LittleEndian.Uint64(src[8*i:]))
				upper, lower := float64(v>>32<<32), float64(uint32(v))
				if a.DType == tensor.Uint64 && v < 0 {
					upper += 0x1p64
				}
				dst[i] = lower - (upper + lower - upper)
			}
		})
	}
	return []*array.Array{array.Cast(a, tensor.Float64), rest, zeros}
}
