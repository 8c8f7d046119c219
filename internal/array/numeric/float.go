package numeric

import (
	"encoding/binary"
	"math"
)

const (
	infinityBits = 0x7f800000
	quietNaNBits = 0x7fc00000
)

func portableFloat16(dst []float32, src []byte) {
	for i := range dst {
		half := uint32(binary.LittleEndian.Uint16(src[2*i : 2*i+2]))
		magnitude := half & 0x7fff
		bits := magnitude<<13 + (127-15)<<23
		switch {
		case magnitude >= 0x7c00: // infinite or NaN; a signalling NaN stays one
			bits |= infinityBits
		case magnitude < 0x0400: // zero or subnormal
			bits = math.Float32bits(float32(magnitude) * 0x1p-24)
		}
		dst[i] = math.Float32frombits(half>>15<<31 | bits)
	}
}

func portableBFloat16(dst []float32, src []byte) {
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:2*i+2])) << 16)
	}
}

func fromFloat32(dst []float32, src []byte) {
	copy(reinterpret[byte](dst), src[:4*len(dst)])
}

func fromFloat64[T float32 | float64](dst []T, src []byte) {
	for i := range dst {
		dst[i] = T(math.Float64frombits(binary.LittleEndian.Uint64(src[8*i : 8*i+8])))
	}
}
