package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// lookUpFloat8 emits the kernel from E4M3FN codes to bfloat16, which takes less than half the work of [scaleBytes].
//
// The codes 0 to 15 are the subnormal numbers and those with the lowest exponent. Every other code is one of
// the latter times a power of two, and rounding commutes with that while nothing overflows or underflows.
// So the kernel rounds 16 values for each run, looks each code up among them, and adds its sign and exponent.
func lookUpFloat8() {
	begin("lookUpFloat8ToBFloat16", runsSignature)
	dst, src, check := base("dst"), base("src"), newNaNCheck()
	levels := pair{ // in the order that roundToBFloat16 undoes
		loaded(constant("float8Levels0", float8Levels(0, 1, 2, 3, 8, 9, 10, 11)...)),
		loaded(constant("float8Levels1", float8Levels(4, 5, 6, 7, 12, 13, 14, 15)...)),
	}
	magnitudeBits, largest := loaded(constant("magnitudeBits", 0x7f7f7f7f)), zeroed()
	eachRun(func(f factors, count GPVirtual) {
		checkExponent(f.scale, check)
		table, scale := newPair(), broadcast(f.scale)
		VMULPS(scale, levels[0], table[0])
		VMULPS(scale, levels[1], table[1])
		lowBytes, highBytes := bytePlanes(table, bf16)
		inSteps(count, func(elements int) {
			codes, magnitudes, indices := loadBytes(src, elements), YMM(), YMM()
			VPAND(magnitudeBits, codes, magnitudes)
			VPMAXUB(magnitudes, largest, largest)
			VPAND(lowNibbles(), codes, indices)
			VPOR(constant("lowestExponent", 0x08080808), indices, indices)
			VPMINUB(magnitudes, indices, indices) // a subnormal code is its own index
			VPSUBB(indices, codes, codes)         // the sign, and 8 times what the exponent lacks
			for i, values := range lookUpHalves(indices, lowBytes, highBytes, elements) {
				rest := YMM()
				interleave[i](codes, codes, rest)
				VPSRAW(U8(4), rest, rest)
				VPAND(constant("signAndExponent", 0x87808780), rest, rest)
				VPADDW(rest, values, values)
				VMOVDQU(values, dst.Offset(32*i))
			}
			prefetchOutput(dst)
			advance(src, elements)
			advance(dst, 2*elements)
		})
	})
	VPCMPEQB(magnitudeBits, largest, largest) // the NaN code
	VPOR(largest, check.found, check.found)
	check.finish()
}

// float8Levels returns the float32 bits of codes below 16.
func float8Levels(codes ...float32) (bits []uint32) {
	for _, code := range codes {
		bits = append(bits, math.Float32bits(code*0x1p-9))
	}
	return bits
}

// checkExponent makes the kernel give up on a scale outside 2^-100 to 2^100, whose products might not be normal.
func checkExponent(scale Mem, check nanCheck) {
	const bias, limit = 127, 100
	exponent := GP32()
	MOVL(scale, exponent)
	ADDL(exponent, exponent) // drops the sign
	SUBL(U32((bias-limit)<<24), exponent)
	SHRL(U8(24), exponent)
	CMPL(exponent, U32(2*limit))
	JB(LabelRef("inRange"))
	VPCMPEQB(check.found, check.found, check.found)
	Label("inRange")
}

// loadBytes loads 8-bit codes in the order of a [codeLoader].
func loadBytes(src Mem, elements int) VecVirtual {
	codes := YMM()
	if elements == 32 {
		VMOVDQU(src, codes)
	} else {
		VMOVDQU(src, codes.AsX())
	}
	VPERMQ(U8(0b11_01_10_00), codes, codes)
	return codes
}
