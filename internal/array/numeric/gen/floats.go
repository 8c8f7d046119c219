package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A floatType is a type of the elements in memory.
type floatType struct {
	name  string
	bytes int
}

var (
	f32        = floatType{"Float32", 4}
	f16        = floatType{"Float16", 2}
	bf16       = floatType{"BFloat16", 2}
	floatTypes = []floatType{f32, f16, bf16}
)

const nearestEven = 0 // the rounding mode of VCVTPS2PH

// load widens 16 elements.
func (t floatType) load(from Mem) pair {
	p := newPair()
	for i, v := range p {
		at := from.Offset(8 * i * t.bytes)
		switch t {
		case f32:
			VMOVUPS(at, v)
		case f16:
			VCVTPH2PS(at, v)
		case bf16:
			VPMOVZXWD(at, v)
			VPSLLD(U8(16), v, v)
		}
	}
	return p
}

// store rounds and stores 16 elements. It overwrites p.
func (t floatType) store(p pair, to Mem) {
	switch t {
	case f32:
		VMOVUPS(p[0], to)
		VMOVUPS(p[1], to.Offset(32))
	case f16:
		VCVTPS2PH(U8(nearestEven), p[0], to)
		VCVTPS2PH(U8(nearestEven), p[1], to.Offset(16))
	case bf16:
		rounded := roundToBFloat16(p)
		VPERMQ(U8(0b11_01_10_00), rounded, rounded)
		VMOVDQU(rounded, to)
	}
}

// roundWithinLanes rounds to either 16-bit type, in the order of [roundToBFloat16]. It overwrites p.
func (t floatType) roundWithinLanes(p pair) VecVirtual {
	if t == bf16 {
		return roundToBFloat16(p)
	}
	rounded := roundToFloat16(p)
	VPERMQ(U8(0b11_01_10_00), rounded, rounded)
	return rounded
}

// roundToFloat16 returns the 16 elements in their order. It overwrites p.
func roundToFloat16(p pair) VecVirtual {
	VCVTPS2PH(U8(nearestEven), p[0], p[0].AsX())
	VCVTPS2PH(U8(nearestEven), p[1], p[1].AsX())
	VINSERTI128(U8(1), p[1].AsX(), p[0], p[0])
	return p[0]
}

// roundToBFloat16 rounds to nearest even, and is wrong for NaNs. Each 128-bit lane of the result has
// the four elements of that lane of p[0], and then those of p[1]. It overwrites p.
func roundToBFloat16(p pair) VecVirtual {
	// With the lower halves of all elements in one vector and the upper in another, each instruction rounds all 16.
	lower, upper := splitHalves(p)
	carry := YMM()
	VPAND(constant("lastBits", 0x00010001), upper, carry)
	VPOR(constant("belowHalf", 0x7ffe7ffe), carry, carry)
	VPAVGW(lower, carry, carry) // (lower + 0x7fff + the last bit of upper) / 2
	VPSRLW(U8(15), carry, carry)
	VPADDW(carry, upper, upper)
	return upper
}

// splitHalves returns the lower and the upper 16 bits of p's elements, in the order of [roundToBFloat16].
// It overwrites p.
func splitHalves(p pair) (lower, upper VecVirtual) {
	split := byteShuffle("splitHalves", 0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15)
	lower, upper = YMM(), YMM()
	VPSHUFB(split, p[0], p[0])
	VPSHUFB(split, p[1], p[1])
	VPUNPCKLQDQ(p[1], p[0], lower)
	VPUNPCKHQDQ(p[1], p[0], upper)
	return lower, upper
}
