package ggml

// The classic types have one float16 scale a block. In the _1 types a second float16 follows it.

var q4Levels = [16]float32{-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}

func q1_0(dst []float32, src []byte) {
	scale := half(src)
	values := [2]float32{-scale, scale}
	for i, q := range src[2:18] {
		out := (*[8]float32)(dst[8*i:])
		for j := range out {
			out[j] = values[q&1]
			q >>= 1
		}
	}
}

func q2_0(dst []float32, src []byte) {
	values := scaled4(half(src), &ternaryLevels)
	for i, q := range src[2:18] {
		out := (*[4]float32)(dst[4*i:])
		out[0], out[1], out[2], out[3] = values[q&3], values[q>>2&3], values[q>>4&3], values[q>>6]
	}
}

func q4_0(dst []float32, src []byte) { scaleNibbles(dst, src[2:18], half(src), &q4Levels) }

func q4_1(dst []float32, src []byte) {
	out, scale, offset := (*[32]float32)(dst), half(src), half(src[2:])
	for i, q := range src[4:20] {
		out[i] = float32(scale*int8s[q&15]) + offset
		out[i+16] = float32(scale*int8s[q>>4]) + offset
	}
}

func q5_0(dst []float32, src []byte) {
	out, scale, fifth := (*[32]float32)(dst), half(src), u32(src[2:])
	for i, q := range src[6:22] {
		out[i] = scale * int8s[(q&15|byte(fifth<<4)&16)-16]
		out[i+16] = scale * int8s[(q>>4|byte(fifth>>12)&16)-16]
		fifth >>= 1
	}
}

func q5_1(dst []float32, src []byte) {
	out, scale, offset, fifth := (*[32]float32)(dst), half(src), half(src[2:]), u32(src[4:])
	for i, q := range src[8:24] {
		out[i] = float32(scale*int8s[q&15|byte(fifth<<4)&16]) + offset
		out[i+16] = float32(scale*int8s[q>>4|byte(fifth>>12)&16]) + offset
		fifth >>= 1
	}
}

func q8_0(dst []float32, src []byte) { scaleBytes(dst, src[2:34], half(src)) }

// q8_1 skips its second float16, a sum that only dot products use.
func q8_1(dst []float32, src []byte) { scaleBytes(dst, src[4:36], half(src)) }
