package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A nibbleLayout is how 4-bit codes lie in memory.
type nibbleLayout struct {
	name string
	bits int // from one code to the next
}

var (
	packedNibbles = nibbleLayout{"Packed", 4}
	wordNibbles   = nibbleLayout{"Words", 32}
)

func nibbleShifts() Mem { return constant("nibbleShifts", 0, 4, 8, 12, 16, 20, 24, 28) }

// lookUp emits the kernel for runs of 4-bit codes. It computes and rounds the 16 values that a run can have,
// and then looks each code up among them.
func lookUp(layout nibbleLayout, out floatType) {
	begin("lookUp"+layout.name+"To"+out.name, runsSignature)
	dst, src, check := base("dst"), base("src"), newNaNCheck()
	levels := f32.load(Mem{Base: integer("levels")})
	if out == bf16 { // undo the order that rounding gives, once for all runs
		levels = levels.swapLanes()
	}
	lookUpRun := layout.halfLookup
	if out == f32 {
		lookUpRun = layout.float32Lookup
	}
	emitRun := lookUpRun(dst, src, out)
	eachRun(func(f factors, count GPVirtual) {
		table, zero := newPair(), broadcast(f.zero)
		VSUBPS(zero, levels[0], table[0])
		VSUBPS(zero, levels[1], table[1])
		table.apply(VMULPS, broadcast(f.scale))
		table.apply(VADDPS, broadcast(f.bias))
		check.add(table)
		emitRun(table, count)
	})
	check.finish()
}

// A runEmitter emits the loop that looks up the count codes of one run.
type runEmitter func(table pair, count GPVirtual)

// float32Lookup looks up eight codes at a time in both halves of the table, and lets each code's top bit choose.
func (l nibbleLayout) float32Lookup(dst, src Mem, _ floatType) runEmitter {
	shifts := broadcastInteger(integer("shift"))
	if l == packedNibbles {
		VPXOR(nibbleShifts(), shifts, shifts)
	}
	return func(table pair, count GPVirtual) {
		countDown("sixteen", count, 16, func() {
			for i := range 2 {
				codes, low, high := YMM(), YMM(), YMM()
				if l == packedNibbles {
					VPBROADCASTD(src.Offset(4*i), codes)
				} else {
					VMOVDQU(src.Offset(32*i), codes)
				}
				VPSRLVD(shifts, codes, codes)
				VPERMPS(table[0], codes, low)
				VPERMPS(table[1], codes, high)
				VPSLLD(U8(28), codes, codes)
				VBLENDVPS(codes, high, low, low)
				VMOVUPS(low, dst.Offset(32*i))
			}
			prefetchOutput(dst)
			advance(src, 2*l.bits)
			advance(dst, 64)
		})
	}
}

// halfLookup is for 16-bit values. It looks up their low and their high bytes, for 32 codes at a time.
func (l nibbleLayout) halfLookup(dst, src Mem, out floatType) runEmitter {
	loadCodes := packedLoader
	if l == wordNibbles {
		loadCodes = wordLoader
	}
	load := loadCodes(src)
	return func(table pair, count GPVirtual) {
		lowBytes, highBytes := bytePlanes(table, out)
		inSteps(count, func(elements int) {
			for i, values := range lookUpHalves(load(elements), lowBytes, highBytes, elements) {
				VMOVDQU(values, dst.Offset(32*i))
			}
			prefetchOutput(dst)
			advance(src, elements*l.bits/8)
			advance(dst, 2*elements)
		})
	}
}

// inSteps emits a loop over count elements in steps of 32, after one of 16 if that is needed.
func inSteps(count GPVirtual, step func(elements int)) {
	TESTQ(U32(16), count)
	JZ(LabelRef("thirtyTwo"))
	step(16)
	SUBQ(U8(16), count)
	JZ(LabelRef("next"))
	countDown("thirtyTwo", count, 32, func() { step(32) })
	Label("next")
}

// interleave has the instructions that make 16-bit elements from the bytes of the first and the second 16 codes.
var interleave = [2]func(...Op){VPUNPCKLBW, VPUNPCKHBW}

// lookUpHalves returns one vector of 16-bit values for each 16 codes.
func lookUpHalves(codes, lowBytes, highBytes VecVirtual, elements int) (values []VecVirtual) {
	low, high := YMM(), YMM()
	VPSHUFB(codes, lowBytes, low)
	VPSHUFB(codes, highBytes, high)
	for i := range elements / 16 {
		values = append(values, YMM())
		interleave[i](high, low, values[i])
	}
	return values
}

func splitBytes() Mem {
	return byteShuffle("splitBytes", 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
}

// bytePlanes rounds a table, and returns the low and the high bytes of its 16 values, each in both lanes.
func bytePlanes(table pair, out floatType) (low, high VecVirtual) {
	round := roundToFloat16
	if out == bf16 {
		round = roundToBFloat16
	}
	rounded := round(table)
	VPSHUFB(splitBytes(), rounded, rounded)
	low, high = YMM(), YMM()
	VPERMQ(U8(0b10_00_10_00), rounded, low)
	VPERMQ(U8(0b11_01_11_01), rounded, high)
	return low, high
}

// A codeLoader emits the load of 16 or 32 codes, each into a byte. The low lane gets the codes 0 to 7 and 16 to 23,
// and the high lane the others, so that interleaving within lanes puts the values in order.
type codeLoader func(elements int) VecVirtual

func lowNibbles() Mem { return constant("lowNibbles", 0x0f0f0f0f) }

func packedLoader(src Mem) codeLoader {
	shift := integer("shift")
	firstShift := broadcastInteger(shift)
	ADDQ(U8(4), shift)
	secondShift := broadcastInteger(shift)
	const z = zeroByte
	spread := byteShuffle("spreadBytes",
		0, z, 1, z, 2, z, 3, z, 8, z, 9, z, 10, z, 11, z,
		4, z, 5, z, 6, z, 7, z, 12, z, 13, z, 14, z, 15, z)
	return func(elements int) VecVirtual {
		codes, second := YMM(), YMM()
		if elements == 32 {
			VBROADCASTI128(src, codes)
		} else {
			VPBROADCASTQ(src, codes)
		}
		VPSHUFB(spread, codes, codes)
		VPSLLVD(secondShift, codes, second)
		VPSRLVD(firstShift, codes, codes)
		VPOR(second, codes, codes)
		VPAND(lowNibbles(), codes, codes)
		return codes
	}
}

func wordLoader(src Mem) codeLoader {
	byteIndex, bitInByte := integer("shift"), integer("shift")
	SHRL(U8(3), byteIndex.As32())
	IMUL3L(U32(0x01010101), byteIndex.As32(), byteIndex.As32())
	ADDL(U32(0x0c080400), byteIndex.As32())
	ANDL(U8(7), bitInByte.As32())
	pickBytes, shift := broadcastInteger(byteIndex), broadcastInteger(bitInByte)
	order := loaded(constant("wordOrder", 0, 4, 2, 6, 1, 5, 3, 7))
	return func(elements int) VecVirtual {
		codes := loaded(src)
		VPSHUFB(pickBytes, codes, codes)
		for i := 1; i < elements/8; i++ { // the bytes of vector i go to word i of each lane
			words := loaded(src.Offset(32 * i))
			VPSHUFB(pickBytes, words, words)
			VPBLENDD(U8(0x11<<i), words, codes, codes)
		}
		VPERMD(codes, order, codes)
		VPSRLVD(shift, codes, codes)
		VPAND(lowNibbles(), codes, codes)
		return codes
	}
}
