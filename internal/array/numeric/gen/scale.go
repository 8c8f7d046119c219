package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// runsSignature is that of numeric's runsKernel.
const runsSignature = "func(dst, src []byte, run int, scales, zeros, biases []float32, " +
	"levels *[16]float32, shift int, factor float32) bool"

// gatheredSignature is that of numeric's gatheredKernel.
const gatheredSignature = "func(dst, src []byte, groupOf []int32, groups []float32) bool"

// factors has the addresses of the current run's scale, zero point and bias.
type factors struct{ scale, zero, bias Mem }

// eachRun emits a loop over the runs. body gets the run's factors, and its length in a register that it may change.
func eachRun(body func(f factors, count GPVirtual)) {
	scales, zeros, biases := base("scales"), base("zeros"), base("biases")
	runs, run, index := length("scales"), integer("run"), GP64()
	XORL(index.As32(), index.As32())
	Label("run")
	count := GP64()
	MOVQ(run, count)
	body(factors{scales.Idx(index, 4), zeros.Idx(index, 4), biases.Idx(index, 4)}, count)
	INCQ(index)
	CMPQ(index, runs)
	JL(LabelRef("run"))
}

// A byteCode is a type of 8-bit codes.
type byteCode string

const (
	float8Code byteCode = "Float8"
	int8Code   byteCode = "Int8"
	uint8Code  byteCode = "Uint8"
)

// scaleBytes emits the kernel for runs of 8-bit codes.
func scaleBytes(codes byteCode, out floatType) {
	begin("scale"+string(codes)+"To"+out.name, runsSignature)
	dst, src, check := base("dst"), base("src"), newNaNCheck()
	var factor VecVirtual
	if codes == int8Code {
		factor = float("factor")
	}
	eachRun(func(f factors, count GPVirtual) {
		scale := broadcast(f.scale)
		var zero, bias VecVirtual
		if codes != float8Code {
			zero, bias = broadcast(f.zero), broadcast(f.bias)
		}
		countDown("sixteen", count, 16, func() {
			var p pair
			if codes == float8Code {
				p = loadFloat8(src, check)
				p.apply(VMULPS, scale)
			} else {
				p = loadIntegers(src, codes)
				p.apply(VSUBPS, zero)
				p.apply(VMULPS, scale)
				p.apply(VADDPS, bias)
			}
			if codes == int8Code {
				p.apply(VMULPS, factor)
			}
			check.add(p)
			out.store(p, dst)
			prefetchOutput(dst)
			advance(src, 16)
			advance(dst, 16*out.bytes)
		})
	})
	check.finish()
}

// loadFloat8 widens 16 E4M3FN codes. A code with a zero put before its exponent is the float16 of a 256th of its value.
func loadFloat8(src Mem, check nanCheck) pair {
	halves, isNaN, p := YMM(), YMM(), newPair()
	magnitude := constant("float8Magnitude", 0x3f803f80) // all ones in a NaN
	VPMOVSXBW(src, halves)
	VPSLLW(U8(7), halves, halves)
	VPAND(magnitude, halves, isNaN)
	VPCMPEQW(magnitude, isNaN, isNaN)
	VPOR(isNaN, check.found, check.found)
	VPAND(constant("float8Bits", 0xbf80bf80), halves, halves)
	VEXTRACTI128(U8(1), halves, p[1].AsX())
	VCVTPH2PS(halves.AsX(), p[0])
	VCVTPH2PS(p[1].AsX(), p[1])
	p.apply(VMULPS, constant("float256", 0x43800000))
	return p
}

func loadIntegers(src Mem, codes byteCode) pair {
	p := newPair()
	for i, v := range p {
		if codes == int8Code {
			VPMOVSXBD(src.Offset(8*i), v)
		} else {
			VPMOVZXBD(src.Offset(8*i), v)
		}
		VCVTDQ2PS(v, v)
	}
	return p
}

// scaleEach emits the kernel for E2M1 codes that each have a word and a scale of their own.
func scaleEach(out floatType) {
	begin("scaleEachTo"+out.name, runsSignature)
	dst, src, scales, check := base("dst"), base("src"), base("scales"), newNaNCheck()
	magnitudes := loaded(Mem{Base: integer("levels")})
	shift := broadcastInteger(integer("shift"))
	countDown("sixteen", length("scales"), 16, func() {
		p := newPair()
		for i, v := range p {
			codes, signs := loaded(src.Offset(32*i)), YMM()
			VPSRLVD(shift, codes, codes)
			VPERMPS(magnitudes, codes, v) // reads the low three bits
			VPSLLD(U8(28), codes, signs)
			VPAND(constant("signBit", 0x80000000), signs, signs)
			VPOR(signs, v, v)
			VMULPS(scales.Offset(32*i), v, v)
		}
		check.add(p)
		out.store(p, dst)
		prefetchOutput(dst)
		advance(src, 64)
		advance(scales, 64)
		advance(dst, 16*out.bytes)
	})
	check.finish()
}

// scaleGathered emits the kernel for packed 4-bit integers whose columns each name their group.
func scaleGathered(out floatType) {
	begin("scaleGatheredTo"+out.name, gatheredSignature)
	dst, src, groupOf, groups, check := base("dst"), base("src"), base("groupOf"), base("groups"), newNaNCheck()
	countDown("sixteen", length("groupOf"), 16, func() {
		p := newPair()
		for i, v := range p {
			gathered := loadPairs(func(column int) Mem {
				group := GP64()
				MOVL(groupOf.Offset(32*i+4*column), group.As32())
				return groups.Idx(group, 8)
			})
			zeros, scales := gathered[0], gathered[1]
			VPBROADCASTD(src.Offset(4*i), v)
			VPSRLVD(nibbleShifts(), v, v)
			VPAND(constant("lowNibbleOfWord", 15), v, v)
			VCVTDQ2PS(v, v)
			VSUBPS(zeros, v, v)
			VMULPS(scales, v, v)
		}
		check.add(p)
		out.store(p, dst)
		prefetchOutput(dst)
		advance(src, 8)
		advance(groupOf, 64)
		advance(dst, 16*out.bytes)
	})
	check.finish()
}

// loadPairs loads eight pairs of 32-bit words, and returns their first words and their second words.
// Gather instructions are slower on many processors.
func loadPairs(address func(i int) Mem) pair {
	var neighbours [4]VecVirtual // each has two pairs
	for i := range neighbours {
		neighbours[i] = YMM()
		VMOVQ(address(2*i), neighbours[i].AsX())
		VMOVHPS(address(2*i+1), neighbours[i].AsX(), neighbours[i].AsX())
	}
	VINSERTF128(U8(1), neighbours[2].AsX(), neighbours[0], neighbours[0])
	VINSERTF128(U8(1), neighbours[3].AsX(), neighbours[1], neighbours[1])
	words := newPair()
	VSHUFPS(U8(0b10_00_10_00), neighbours[1], neighbours[0], words[0])
	VSHUFPS(U8(0b11_01_11_01), neighbours[1], neighbours[0], words[1])
	return words
}
