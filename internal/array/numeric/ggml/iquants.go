package ggml

import "math/bits"

// The IQ types below 4 bits choose runs of 8 or 4 elements from a grid. IQ4 has uneven levels instead.

// signFactors are multiplied in, as negation would flip the sign of a NaN too.
var signFactors = [2]float32{1, -1}

// evenSigns completes the low seven bits of code with an eighth that makes their count even.
func evenSigns(code uint32) byte {
	seven := byte(code & 127)
	return seven | byte(bits.OnesCount8(seven))<<7
}

// iq1Run writes an entry of the grid, with its levels moved an eighth up or, if down is 1, down.
func iq1Run(dst []float32, index uint16, scale float32, down uint16) {
	shift := float32(signFactors[down&1] / 8)
	values := [4]float32{
		scale * (iq1Levels[0] + shift), scale * (iq1Levels[1] + shift), scale * (iq1Levels[2] + shift),
	}
	out, entry := (*[8]float32)(dst), iq1Grid[index]
	out[0], out[1], out[2], out[3] = values[entry&3], values[entry>>2&3], values[entry>>4&3], values[entry>>6&3]
	out[4], out[5], out[6], out[7] = values[entry>>8&3], values[entry>>10&3], values[entry>>12&3], values[entry>>14]
}

func iq1S(dst []float32, src []byte) {
	blockScale := half(src)
	for run, low := range src[2:34] {
		word := u16(src[34+run/4*2:])
		iq1Run(dst[8*run:], uint16(low)|word>>(run%4*3)&7<<8, blockScale*int8s[word>>12&7*2+1], word>>15)
	}
}

func iq1M(dst []float32, src []byte) {
	// The block's scale is spread over the top nibbles of the four words of factors.
	blockScale := halves[u16(src[48:])>>12|u16(src[50:])>>12<<4|u16(src[52:])>>12<<8|u16(src[54:])>>12<<12]
	for run, low := range src[:32] {
		factor := u16(src[48+run/8*2:]) >> (run / 2 % 4 * 3) & 7
		high := uint16(nibble(src[32:], run))
		iq1Run(dst[8*run:], uint16(low)|high&7<<8, blockScale*int8s[factor*2+1], high>>3)
	}
}

func iq2Scale(blockScale float32, factor byte) float32 {
	return blockScale * (0.5 + int8s[factor]) * 0.25
}

func iq2Run(dst []float32, entry uint16, signs byte, values *[4]float32) {
	out := (*[8]float32)(dst)
	for i := range out {
		out[i] = values[entry&3] * signFactors[signs&1]
		entry, signs = entry>>2, signs>>1
	}
}

func iq2XXS(dst []float32, src []byte) {
	for group := range 8 {
		word := u32(src[6+8*group:])
		values := scaled4(iq2Scale(half(src), byte(word>>28)), &iq2XXSLevels)
		for run, index := range src[2+8*group:][:4] {
			iq2Run(dst[32*group+8*run:], iq2XXSGrid[index], evenSigns(word>>(7*run)), &values)
		}
	}
}

func iq2XS(dst []float32, src []byte) {
	for group := range 16 {
		values := scaled4(iq2Scale(half(src), nibble(src[66:], group)), &iq2XSLevels)
		for run := 2 * group; run < 2*group+2; run++ {
			word := u16(src[2+2*run:])
			iq2Run(dst[8*run:], iq2XSGrid[word&511], evenSigns(uint32(word>>9)), &values)
		}
	}
}

func iq2S(dst []float32, src []byte) {
	for group := range 16 {
		values := scaled4(iq2Scale(half(src), nibble(src[74:], group)), &iq2SLevels)
		for run := 2 * group; run < 2*group+2; run++ {
			high := uint16(src[66+run/4]) >> (run % 4 * 2) & 3
			iq2Run(dst[8*run:], iq2SGrid[uint16(src[2+run])|high<<8], src[34+run], &values)
		}
	}
}

// iq3Run writes two entries of a grid.
func iq3Run(dst []float32, first, second uint16, signs byte, scale float32, levels *[8]float32) {
	out := (*[8]float32)(dst)
	for i := range 4 {
		out[i] = scale * levels[first&7] * signFactors[signs&1]
		out[i+4] = scale * levels[second&7] * signFactors[signs>>4&1]
		first, second, signs = first>>4, second>>4, signs>>1
	}
}

func iq3XXS(dst []float32, src []byte) {
	for group := range 8 {
		word := u32(src[66+4*group:])
		scale := half(src) * (0.5 + int8s[word>>28]) * 0.5
		for run := 4 * group; run < 4*group+4; run, word = run+1, word>>7 {
			first, second := iq3XXSGrid[src[2+2*run]], iq3XXSGrid[src[3+2*run]]
			iq3Run(dst[8*run:], first, second, evenSigns(word), scale, &iq3XXSLevels)
		}
	}
}

func iq3S(dst []float32, src []byte) {
	for group := range 8 {
		scale := half(src) * int8s[nibble(src[106:], group)*2+1]
		high := uint16(src[66+group])
		for run := 4 * group; run < 4*group+4; run, high = run+1, high>>2 {
			first, second := uint16(src[2+2*run])|high&1<<8, uint16(src[3+2*run])|high&2<<7
			iq3Run(dst[8*run:], iq3SGrid[first], iq3SGrid[second], src[74+run], scale, &iq3SLevels)
		}
	}
}

func iq4NL(dst []float32, src []byte) { scaleNibbles(dst, src[2:18], half(src), &iq4Levels) }

func iq4XS(dst []float32, src []byte) {
	blockScale, high := half(src), u16(src[2:])
	for group := range 8 {
		factor := nibble(src[4:], group) | byte(high>>(2*group))&3<<4
		scaleNibbles(dst[32*group:], src[8+16*group:][:16], blockScale*int8s[factor-32], &iq4Levels)
	}
}
