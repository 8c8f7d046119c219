package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A pair is 16 float32 values in two vectors. Most kernels compute one pair in each iteration.
type pair [2]VecVirtual

func newPair() pair { return pair{YMM(), YMM()} }

// apply emits an instruction with the same second operand for both vectors, in place.
func (p pair) apply(instruction func(...Op), operand Op) {
	for _, v := range p {
		instruction(operand, v, v)
	}
}

// swapLanes returns p with the elements 4 to 7 and 8 to 11 exchanged.
func (p pair) swapLanes() pair {
	swapped := newPair()
	VPERM2F128(U8(0x20), p[1], p[0], swapped[0])
	VPERM2F128(U8(0x31), p[1], p[0], swapped[1])
	return swapped
}

var constants = map[string]Mem{}

// constant returns a vector in memory, which repeats the given 32-bit words.
func constant(name string, words ...uint32) Mem {
	if _, exists := constants[name]; !exists {
		constants[name] = GLOBL(name, RODATA|NOPTR)
		for i := range 8 {
			DATA(4*i, U32(words[i%len(words)]))
		}
	}
	return constants[name]
}

// byteShuffle returns a control vector for VPSHUFB from 16 or 32 indices.
func byteShuffle(name string, indices ...byte) Mem {
	words := make([]uint32, len(indices)/4)
	for i, index := range indices {
		words[i/4] |= uint32(index) << (i % 4 * 8)
	}
	return constant(name, words...)
}

// zeroByte is the index for which VPSHUFB writes 0.
const zeroByte = 0x80

func loaded(from Mem) VecVirtual {
	v := YMM()
	VMOVDQU(from, v)
	return v
}

func broadcast(from Op) VecVirtual {
	v := YMM()
	VBROADCASTSS(from, v)
	return v
}

// broadcastInteger fills a vector with the low 32 bits of a general register.
func broadcastInteger(from GPVirtual) VecVirtual {
	v := YMM()
	VMOVD(from.As32(), v.AsX())
	VPBROADCASTD(v.AsX(), v)
	return v
}

func zeroed() VecVirtual {
	v := YMM()
	VPXOR(v, v, v)
	return v
}

// begin starts a kernel.
func begin(name, signature string) {
	TEXT(name, NOSPLIT, signature)
	Pragma("noescape")
}

// base returns the address of a slice argument's first element.
func base(name string) Mem { return Mem{Base: Load(Param(name).Base(), GP64())} }

func integer(name string) GPVirtual {
	r := GP64()
	Load(Param(name), r)
	return r
}

func length(name string) GPVirtual {
	r := GP64()
	Load(Param(name).Len(), r)
	return r
}

func float(name string) VecVirtual {
	address, _ := Param(name).Resolve()
	return broadcast(address.Addr)
}

func advance(pointer Mem, bytes int) { ADDQ(U32(bytes), pointer.Base) }

// prefetchOutput asks for the line of the output that will be written a little later. The core that sent the
// last reply often has the buffer in its cache, and waiting for it would take longer than the arithmetic.
func prefetchOutput(dst Mem) { PREFETCHT0(dst.Offset(2048)) }

// countDown emits a loop that runs body once for each step in count, which must be above 0.
func countDown(label string, count Register, step int, body func()) {
	Label(label)
	body()
	SUBQ(U8(step), count)
	JG(LabelRef(label))
}

// A nanCheck records whether a kernel has computed a NaN.
type nanCheck struct{ found VecVirtual }

func newNaNCheck() nanCheck { return nanCheck{zeroed()} }

func (c nanCheck) add(p pair) {
	const unordered = 3
	isNaN := YMM()
	VCMPPS(U8(unordered), p[0], p[1], isNaN)
	VPOR(isNaN, c.found, c.found)
}

// finish ends the kernel, which returns true if it found no NaN.
func (c nanCheck) finish() {
	result, _ := ReturnIndex(0).Resolve()
	VPTEST(c.found, c.found)
	SETEQ(result.Addr)
	VZEROUPPER()
	RET()
}
