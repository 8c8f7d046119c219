package ggml

import "math"

// fp4Levels are E2M1's values doubled, so the scales are halved. ggml keeps them as integers, with no negative zero.
var fp4Levels = [16]float32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

func mxfp4(dst []float32, src []byte) { scaleNibbles(dst, src[1:17], halvedE8M0(src[0]), &fp4Levels) }

func nvfp4(dst []float32, src []byte) {
	for group, scale := range src[:4] {
		scaleNibbles(dst[16*group:], src[4+8*group:][:8], halvedE4M3(scale), &fp4Levels)
	}
}

// halvedE8M0 is 2^(code-128). To ggml, 255 is no NaN.
func halvedE8M0(code byte) float32 {
	if code < 2 {
		return math.Float32frombits(1 << (21 + code))
	}
	return math.Float32frombits(uint32(code-1) << 23)
}

// halvedE4M3 ignores the sign bit, except that ggml reads 0x7f as zero and 0xff as a number.
func halvedE4M3(code byte) float32 {
	if code == 0x7f {
		return 0
	}
	// As a float16, whose bias is 8 more, these bits are 256 times too small.
	return halves[uint16(code&0x7f)<<7] * 128
}
