package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// lookUpE2M1 emits the kernel for an even number of runs of 16 packed E2M1 codes, as NVFP4 has. Rounding a table is
// most of the work for so short a run. So it rounds only the 8 magnitudes, of one run in each lane, and adds the signs.
func lookUpE2M1(out floatType) {
	begin("lookUpE2M1To"+out.name, runsSignature)
	dst, src, scales, check := base("dst"), base("src"), base("scales"), newNaNCheck()
	levels, magnitudes := Mem{Base: integer("levels")}, newPair()
	VBROADCASTF128(levels, magnitudes[0])
	VBROADCASTF128(levels.Offset(16), magnitudes[1])
	countDown("twoRuns", length("scales"), 2, func() {
		table, scale := newPair(), broadcast(scales)
		VBLENDPS(U8(0xf0), broadcast(scales.Offset(4)), scale, scale)
		VMULPS(scale, magnitudes[0], table[0])
		VMULPS(scale, magnitudes[1], table[1])
		check.add(table)
		planes := out.roundWithinLanes(table)
		VPSHUFB(splitBytes(), planes, planes) // 8 low bytes, and then 8 high bytes

		codes, low, high := YMM(), YMM(), YMM()
		VPMOVZXBW(src, codes)
		VPSLLW(U8(4), codes, high)
		VPOR(high, codes, codes) // each byte has a code in its low half
		VPAND(constant("e2m1Magnitudes", 0x07070707), codes, low)
		VPOR(e2m1Signs(), low, high)
		VPSHUFB(low, planes, low)
		VPSHUFB(high, planes, high)
		VPAND(e2m1Signs(), codes, codes)
		VPSLLW(U8(4), codes, codes)
		VPXOR(codes, high, high)
		for i, zip := range interleave {
			values := YMM()
			zip(high, low, values)
			VMOVDQU(values.AsX(), dst.Offset(16*i))
			VEXTRACTI128(U8(1), values, dst.Offset(32+16*i))
		}
		prefetchOutput(dst)
		advance(src, 16)
		advance(scales, 8)
		advance(dst, 64)
	})
	check.finish()
}

func e2m1Signs() Mem { return constant("e2m1Signs", 0x08080808) }

// scaleWordRows emits the kernel from words of E2M1 codes to eight rows of bfloat16, with a scale for each column,
// as gpt-oss has. It gives up on any scale but a power of two, by which multiplying is adding to the exponent.
func scaleWordRows() {
	begin("scaleWordRowsToBFloat16", "func(dst, src []byte, scales []float32) bool")
	src, scales, check := base("src"), base("scales"), newNaNCheck()
	stride := length("scales")
	SHLQ(U8(1), stride)
	dst := newEightRows(base("dst"), stride)
	// Each magnitude's bits less those of 0.25, over 64. Zero stays 0.
	steps := loaded(byteShuffle("e2m1Steps", 0, 2, 4, 5, 6, 7, 8, 9, 0, 2, 4, 5, 6, 7, 8, 9))
	countDown("sixteen", length("scales"), 16, func() {
		quarters := loadQuarterScales(scales, check)
		lower, upper := loadHalves(src)
		for row := range 8 {
			codes, shift := [2]VecVirtual{lower, upper}[row/4], 4*(row%4)
			values, exponents, signs := YMM(), YMM(), YMM()
			VPSRLW(U8(shift), codes, values)
			VPAND(constant("lowNibbleOfHalf", 0x000f000f), values, values)
			VPSHUFB(values, steps, values)
			VPSIGNW(values, quarters, exponents) // 0 for a zero
			VPSLLW(U8(6), values, values)
			VPADDW(exponents, values, values)
			VPSLLW(U8(12-shift), codes, signs)
			VPAND(constant("signOfHalf", 0x80008000), signs, signs)
			VPOR(signs, values, values)
			VMOVDQU(values, dst.row(row))
			prefetchOutput(dst.row(row))
		}
		advance(src, 64)
		advance(scales, 64)
		dst.advance(32)
	})
	check.finish()
}

// loadQuarterScales returns the bfloat16 bits of 16 scales, less 2 in the exponent. It fails the check unless all
// are powers of two from 2^-125 to 2^125, whose products with E2M1's numbers are normal or 0.
func loadQuarterScales(scales Mem, check nanCheck) VecVirtual {
	lower, upper := loadHalves(scales)
	VPOR(lower, check.found, check.found)
	VPAND(constant("fractionOfHalf", 0x007f007f), upper, lower)
	VPOR(lower, check.found, check.found)
	VPSUBW(constant("exponent2", 0x01000100), upper, upper)
	VPSUBUSW(constant("exponent250", 0x7d007d00), upper, lower) // above 0 too if it wrapped around, or has a sign
	VPOR(lower, check.found, check.found)
	return upper
}

// loadHalves loads 16 words, and returns their lower and their upper 16 bits in order.
func loadHalves(from Mem) (lower, upper VecVirtual) {
	lower, upper = splitHalves(f32.load(from))
	VPERMQ(U8(0b11_01_10_00), lower, lower)
	VPERMQ(U8(0b11_01_10_00), upper, upper)
	return lower, upper
}
