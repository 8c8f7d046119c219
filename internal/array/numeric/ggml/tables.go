package ggml

import (
	"encoding/binary"

	"github.com/x448/float16"
)

// Look-ups beat scalar conversions, and spare the assembly a need for F16C.
var (
	halves [1 << 16]float32 // every float16
	int8s  [1 << 8]float32  // every byte, read as signed
)

func fillTables() {
	for bits := range halves {
		halves[bits] = float16.Frombits(uint16(bits)).Float32()
	}
	for bits := range int8s {
		int8s[bits] = float32(int8(bits))
	}
}

func u16(src []byte) uint16 { return binary.LittleEndian.Uint16(src) }

func u32(src []byte) uint32 { return binary.LittleEndian.Uint32(src) }

func half(src []byte) float32 { return halves[u16(src)] }

// nibble returns the i-th four bits of src, the low ones of a byte first.
func nibble(src []byte, i int) byte { return src[i/2] >> (i & 1 * 4) & 15 }

// scaleNibbles writes the levels that the low nibbles of src choose, then those of the high nibbles.
func scaleNibbles(dst []float32, src []byte, scale float32, levels *[16]float32) {
	low, high := dst[:len(src)], dst[len(src):][:len(src)]
	for i, q := range src {
		low[i], high[i] = scale*levels[q&15], scale*levels[q>>4]
	}
}

// scaleBytes writes the signed bytes of src.
func scaleBytes(dst []float32, src []byte, scale float32) {
	for ; len(src) >= 4 && len(dst) >= 4; dst, src = dst[4:], src[4:] {
		dst[0], dst[1] = scale*int8s[src[0]], scale*int8s[src[1]]
		dst[2], dst[3] = scale*int8s[src[2]], scale*int8s[src[3]]
	}
}

func scaled4(scale float32, levels *[4]float32) [4]float32 {
	return [4]float32{scale * levels[0], scale * levels[1], scale * levels[2], scale * levels[3]}
}
