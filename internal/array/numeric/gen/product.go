package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// These must agree with TileRows and panelWidth in package numeric.
const (
	tileRows   = 2
	panelWidth = 32
)

// A tileRow is one row of a tile, which is as wide as a panel. Each pair is in the order of a panel:
// the columns 0 to 3 and 8 to 11 in its first vector, and the others in its second.
type tileRow [panelWidth / 16]pair

// addProduct emits the kernel that adds a low-rank product to some columns of an even number of rows.
// It sums a tile at a time, in registers.
func addProduct(in, out floatType) {
	begin("addProduct"+in.name+"To"+out.name,
		"func(dst, src []byte, left, panels []float32, rows, columns, stride, rank int, scale float32) bool")
	dst, src, check := base("dst"), base("src"), newNaNCheck()
	stride, rank, minusRank := integer("stride"), integer("rank"), integer("rank")
	NEGQ(minusRank)

	// The index of a term counts from -rank up to 0, so these point at the ends of the left factor's rows.
	leftEnds := [tileRows]Mem{{Base: GP64()}, base("left")}
	countDown("rows", integer("rows"), tileRows, func() {
		LEAQ(leftEnds[1].Idx(rank, 4), leftEnds[0].Base)
		LEAQ(leftEnds[0].Idx(rank, 4), leftEnds[1].Base)
		right, from, to := base("panels"), Mem{Base: copied(src.Base)}, Mem{Base: copied(dst.Base)}
		countDown("tile", integer("columns"), panelWidth, func() {
			sums := sumTerms(leftEnds, right, minusRank)
			addRow(sums[0], in, from, out, to, check)
			addRow(sums[1], in, from.Idx(stride, uint8(in.bytes)), out, to.Idx(stride, uint8(out.bytes)), check)
			advance(from, panelWidth*in.bytes)
			advance(to, panelWidth*out.bytes)
		})
		LEAQ(src.Idx(stride, uint8(tileRows*in.bytes)), src.Base)
		LEAQ(dst.Idx(stride, uint8(tileRows*out.bytes)), dst.Base)
	})
	check.finish()
}

// addRow scales one row of a tile, adds the weights and stores it.
func addRow(sums tileRow, in floatType, from Mem, out floatType, to Mem, check nanCheck) {
	scale := float("scale")
	for i, sum := range sums {
		sum.apply(VMULPS, scale)
		addWeights(sum, in, from.Offset(16*i*in.bytes), out, to.Offset(16*i*out.bytes), check)
	}
	prefetchOutput(to)
}

// addWeights stores the weights plus sum, which is in the order of a panel.
// That is the order in which bfloat16 is widened and rounded without crossing lanes.
func addWeights(sum pair, in floatType, from Mem, out floatType, to Mem, check nanCheck) {
	staysInLanes := in == bf16 && out == bf16
	weights := newPair()
	if staysInLanes {
		halves, zero := loaded(from), zeroed()
		VPUNPCKLWD(halves, zero, weights[0])
		VPUNPCKHWD(halves, zero, weights[1])
	} else {
		sum = sum.swapLanes()
		weights = in.load(from)
	}
	VADDPS(weights[0], sum[0], sum[0])
	VADDPS(weights[1], sum[1], sum[1])
	check.add(sum)
	if staysInLanes {
		VMOVDQU(roundToBFloat16(sum), to)
	} else {
		out.store(sum, to)
	}
}

// sumTerms emits the loop over the rank. It advances right by one panel.
func sumTerms(leftEnds [tileRows]Mem, right Mem, minusRank Register) (sums [tileRows]tileRow) {
	for row := range sums {
		for i := range sums[row] {
			sums[row][i] = pair{zeroed(), zeroed()}
		}
	}
	term := copied(minusRank)
	Label("term")
	var lefts [tileRows]VecVirtual
	for row, end := range leftEnds {
		lefts[row] = broadcast(end.Idx(term, 4))
	}
	for i := range panelWidth / 8 {
		for row, left := range lefts {
			product, sum := YMM(), sums[row][i/2][i%2]
			VMULPS(right.Offset(32*i), left, product)
			VADDPS(product, sum, sum)
		}
	}
	advance(right, panelWidth*4)
	INCQ(term)
	JNZ(LabelRef("term"))
	return sums
}
