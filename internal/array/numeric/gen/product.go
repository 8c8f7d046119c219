package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// These must agree with TileRows and panelWidth in package numeric.
const (
	tileRows   = 4
	panelWidth = 64
)

// addProduct emits the kernel that adds a low-rank product to four rows. It sums 4 by 16 elements in registers.
func addProduct(in, out floatType) {
	begin("addProduct"+in.name+"To"+out.name,
		"func(dst, src []byte, left, panels []float32, columns, stride, rank int, scale float32) bool")
	dst, src, panel, check := base("dst"), base("src"), base("panels"), newNaNCheck()
	stride, rank, scale := integer("stride"), integer("rank"), float("scale")

	// The index of a term counts from -rank up to 0, so these point at the ends of the left factor's rows.
	var leftEnds [tileRows]Mem
	previous := base("left")
	for row := range leftEnds {
		leftEnds[row] = Mem{Base: GP64()}
		LEAQ(previous.Idx(rank, 4), leftEnds[row].Base)
		previous = leftEnds[row]
	}
	NEGQ(rank)

	remaining := integer("columns")
	Label("panel")
	offset := GP64() // of the tile within the panel's rows, in bytes
	XORL(offset.As32(), offset.As32())

	Label("tile")
	right := Mem{Base: GP64()}
	LEAQ(panel.Idx(offset, 1), right.Base)
	sums := sumTerms(leftEnds, right, rank)
	row := GP64() // the index of the tile's current row, in elements
	XORL(row.As32(), row.As32())
	for _, sum := range sums {
		weights := in.load(src.Idx(row, uint8(in.bytes)))
		sum.apply(VMULPS, scale)
		VADDPS(weights[0], sum[0], sum[0])
		VADDPS(weights[1], sum[1], sum[1])
		check.add(sum)
		out.store(sum, dst.Idx(row, uint8(out.bytes)))
		ADDQ(stride, row)
	}
	advance(src, 16*in.bytes)
	advance(dst, 16*out.bytes)
	SUBQ(U8(16), remaining)
	JZ(LabelRef("done"))
	ADDQ(U8(16*4), offset)
	CMPQ(offset, U32(panelWidth*4))
	JL(LabelRef("tile"))
	LEAQ(right.Offset(-(panelWidth-16)*4), panel.Base) // the last tile's right factor ends in the next panel
	JMP(LabelRef("panel"))

	Label("done")
	check.finish()
}

// sumTerms emits the loop over the rank. It advances right by one panel.
func sumTerms(leftEnds [tileRows]Mem, right Mem, minusRank Register) (sums [tileRows]pair) {
	for row := range sums {
		sums[row] = pair{zeroed(), zeroed()}
	}
	term := GP64()
	MOVQ(minusRank, term)
	Label("term")
	factors := f32.load(right)
	for row, sum := range sums {
		left := broadcast(leftEnds[row].Idx(term, 4))
		for i := range sum {
			product := YMM()
			VMULPS(factors[i], left, product)
			VADDPS(product, sum[i], sum[i])
		}
	}
	advance(right, panelWidth*4)
	INCQ(term)
	JNZ(LabelRef("term"))
	return sums
}
