package numeric

import (
	"encoding/binary"
	"math"

	"tensorfs/formats/tensor"
)

// Narrow returns the converter to the bits of float16 or bfloat16, or nil for any other type. Its input is
// values of the type from, widened to float32. It rounds to nearest even, and gives NaNs the bits that numpy and
// ml_dtypes give them.
func Narrow(from, to tensor.DType) func(dst []uint16, src []float32) {
	switch {
	case to == tensor.Float16 && from == tensor.BFloat16:
		return narrower(&vector.toFloat16, toFloat16WithoutPayload)
	case to == tensor.Float16:
		return narrower(&vector.toFloat16, toFloat16)
	case to == tensor.BFloat16:
		return narrower(&vector.toBFloat16, toBFloat16)
	}
	return nil
}

func narrower(kernel *narrowKernel, portable func([]uint16, []float32)) func([]uint16, []float32) {
	return func(dst []uint16, src []float32) {
		src = src[:len(dst)]
		for *kernel != nil && len(dst) > 0 {
			done := (*kernel)(dst, src)
			end := min(done+64, len(dst)) // the vector code stops at a NaN, and before an incomplete vector
			portable(dst[done:end], src[done:])
			dst, src = dst[end:], src[end:]
		}
		portable(dst, src)
	}
}

// toFloat16WithoutPayload drops a NaN's payload, as ml_dtypes does for its own types. numpy keeps it.
func toFloat16WithoutPayload(dst []uint16, src []float32) {
	toFloat16(dst, src)
	for i, half := range dst {
		if half&0x7fff > 0x7c00 {
			dst[i] = half&0x8000 | 0x7e00
		}
	}
}

func toBFloat16(dst []uint16, src []float32) {
	for i, value := range src[:len(dst)] {
		bits := math.Float32bits(value)
		if bits<<1>>1 > infinityBits {
			bits = bits>>31<<31 | quietNaNBits
		}
		dst[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
	}
}

func toFloat16(dst []uint16, src []float32) {
	const minNormal, overflow = (127 - 14) << 23, (127 + 16) << 23
	for i, value := range src[:len(dst)] {
		bits := math.Float32bits(value)
		var half uint32
		switch magnitude := bits << 1 >> 1; {
		case magnitude > infinityBits:
			half = 0x7c00 | max(magnitude>>13&0x3ff, 1)
		case magnitude >= overflow:
			half = 0x7c00
		case magnitude >= minNormal:
			half = (magnitude - (127-15)<<23 + 0xfff + magnitude>>13&1) >> 13
		default: // the last bit of 0.5 is worth that of a subnormal, so the addition rounds
			half = math.Float32bits(math.Float32frombits(magnitude)+0.5) - math.Float32bits(0.5)
		}
		dst[i] = uint16(bits>>31<<15 | half)
	}
}

// RoundToOdd converts float64 to float32 so that [Narrow] then gives what one rounding would:
// an inexact result keeps its last bit set, and so is never taken for a tie.
func RoundToOdd(dst []float32, src []byte) {
	for i := range dst {
		wide := math.Float64frombits(binary.LittleEndian.Uint64(src[8*i:]))
		bits := math.Float32bits(float32(wide))
		switch near := float64(float32(wide)); {
		case math.IsNaN(wide):
			bits = bits&^0x7fffff | uint32(math.Float64bits(wide)>>29)&0x7fffff | 1 // a signalling NaN stays one
		case math.Abs(near) > math.Abs(wide):
			bits = (bits - 1) | 1
		case near != wide:
			bits |= 1
		}
		dst[i] = math.Float32frombits(bits)
	}
}
