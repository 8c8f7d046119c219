package ggml

import "math"

// The K types split 256 elements into groups of 16 or 32, each with an integer multiple of the block's scale.

// twoBits returns the bytes and the shift at which a group of 16 has its 2-bit fields.
func twoBits(src []byte, group int) (fields *[16]byte, shift uint) {
	return (*[16]byte)(src[group/8*32+group%2*16:]), uint(group) & 6
}

func q2K(dst []float32, src []byte) {
	blockScale, blockMin := half(src[80:]), half(src[82:])
	for group, factors := range src[:16] {
		scale, minimum := blockScale*int8s[factors&15], float32(blockMin*int8s[factors>>4])
		out := (*[16]float32)(dst[16*group:])
		fields, shift := twoBits(src[16:], group)
		for i, q := range fields {
			out[i] = float32(scale*int8s[q>>shift&3]) - minimum
		}
	}
}

func q3K(dst []float32, src []byte) {
	blockScale := half(src[108:])
	for group := range 16 {
		factor := src[96+group%8]>>(group/8*4)&15 | src[104+group%4]>>(group/4*2)&3<<4
		scale := blockScale * int8s[factor-32]
		out := (*[16]float32)(dst[16*group:])
		fields, shift := twoBits(src[32:], group)
		third, thirdShift := (*[16]byte)(src[group%2*16:]), uint(group/2)&7
		for i, q := range fields {
			out[i] = scale * int8s[(q>>shift&3|third[i]>>thirdShift&1<<2)-4]
		}
	}
}

// scaleAndMin unpacks a group's two 6-bit factors from the 16 bytes that start a Q4_K or Q5_K block.
func scaleAndMin(head *[16]byte, group int) (scale, minimum float32) {
	i := group & 3
	ofScale, ofMin := head[4+i]&63, head[8+i]&63
	if group >= 4 {
		ofScale, ofMin = head[12+i]&15|head[4+i]>>6<<4, head[12+i]>>4|head[8+i]>>6<<4
	}
	return half(head[:]) * int8s[ofScale], float32(half(head[2:]) * int8s[ofMin])
}

func q4K(dst []float32, src []byte) {
	for pair := range 4 {
		lowScale, lowMin := scaleAndMin((*[16]byte)(src), 2*pair)
		highScale, highMin := scaleAndMin((*[16]byte)(src), 2*pair+1)
		out := (*[64]float32)(dst[64*pair:])
		for i, q := range (*[32]byte)(src[16+32*pair:]) {
			out[i] = float32(lowScale*int8s[q&15]) - lowMin
			out[i+32] = float32(highScale*int8s[q>>4]) - highMin
		}
	}
}

func q5K(dst []float32, src []byte) {
	fifths := (*[32]byte)(src[16:])
	for pair := range 4 {
		lowScale, lowMin := scaleAndMin((*[16]byte)(src), 2*pair)
		highScale, highMin := scaleAndMin((*[16]byte)(src), 2*pair+1)
		out := (*[64]float32)(dst[64*pair:])
		for i, q := range (*[32]byte)(src[48+32*pair:]) {
			fifth := fifths[i] >> (2 * pair & 7)
			out[i] = float32(lowScale*int8s[q&15|fifth&1<<4]) - lowMin
			out[i+32] = float32(highScale*int8s[q>>4|fifth&2<<3]) - highMin
		}
	}
}

func q6K(dst []float32, src []byte) {
	blockScale := half(src[208:])
	// Sixteen bytes of high bits serve four groups, which lie 32 elements apart.
	for _, first := range [...]int{0, 1, 8, 9} {
		out, factors := (*[112]float32)(dst[16*first:]), (*[7]byte)(src[192+first:])
		scale0, scale1 := blockScale*int8s[factors[0]], blockScale*int8s[factors[2]]
		scale2, scale3 := blockScale*int8s[factors[4]], blockScale*int8s[factors[6]]
		low := (*[48]byte)(src[first/8*64+first%2*16:])
		highs, _ := twoBits(src[128:], first)
		for i, high := range highs {
			even, odd := low[i], low[i+32]
			out[i] = scale0 * int8s[(even&15|high<<4&48)-32]
			out[i+32] = scale1 * int8s[(odd&15|high<<2&48)-32]
			out[i+64] = scale2 * int8s[(even>>4|high&48)-32]
			out[i+96] = scale3 * int8s[(odd>>4|high>>2&48)-32]
		}
	}
}

// q8K skips the sums that end its block, which only dot products use.
func q8K(dst []float32, src []byte) { scaleBytes(dst, src[4:260], math.Float32frombits(u32(src))) }
