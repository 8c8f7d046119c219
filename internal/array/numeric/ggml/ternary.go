package ggml

var ternaryLevels = [4]float32{-1, 0, 1, 2}

func tq1_0(dst []float32, src []byte) {
	values := scaled4(half(src[52:]), &ternaryLevels)
	trits(dst[:160], src[:32], &values)
	trits(dst[160:240], src[32:48], &values)
	trits(dst[240:256], src[48:52], &values)
}

// trits reads each byte as a fraction in base 3, and writes every first digit, then every second, until dst is full.
func trits(dst []float32, src []byte, values *[4]float32) {
	for power := byte(1); len(dst) > 0; dst, power = dst[len(src):], power*3 {
		out := dst[:len(src)]
		for i, q := range src {
			out[i] = values[uint(q*power)*3>>8&3]
		}
	}
}

func tq2_0(dst []float32, src []byte) {
	values := scaled4(half(src[64:]), &ternaryLevels)
	for part := range 2 {
		out := (*[128]float32)(dst[128*part:])
		for i, q := range (*[32]byte)(src[32*part:]) {
			out[i], out[i+32], out[i+64], out[i+96] = values[q&3], values[q>>2&3], values[q>>4&3], values[q>>6]
		}
	}
}
