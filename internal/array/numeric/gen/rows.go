package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// scaleRows emits the kernel for eight rows of packed 4-bit integers whose columns each name their group.
// A vector holds one column of all rows, so its factors take one load. The rounded results are transposed back.
func scaleRows(out floatType) {
	begin("scaleRowsTo"+out.name, gatheredSignature)
	groupOf, groups, check := base("groupOf"), base("groups"), newNaNCheck()
	srcStride, dstStride := length("groupOf"), length("groupOf")
	SHRQ(U8(1), srcStride)
	SHLQ(U8(1), dstStride)
	src, dst := newEightRows(base("src"), srcStride), newEightRows(base("dst"), dstStride)
	countDown("sixteen", length("groupOf"), 16, func() {
		for i, words := range loadPairs(src.row) {
			var rounded [4]VecVirtual
			for j, columns := range [4][2]int{{0, 2}, {1, 3}, {4, 6}, {5, 7}} { // the order that transposeHalves takes
				var p pair
				for k, column := range columns {
					p[k] = scaleColumn(words, column, groupOf.Offset(32*i+4*column), groups)
				}
				check.add(p)
				rounded[j] = out.roundWithinLanes(p)
			}
			for row, values := range transposeHalves(rounded) {
				VMOVDQU(values.AsX(), dst.row(row).Offset(16*i))
				VEXTRACTI128(U8(1), values, dst.row(row+4).Offset(16*i))
			}
		}
		for row := range 8 {
			prefetchOutput(dst.row(row))
		}
		src.advance(8)
		dst.advance(32)
		advance(groupOf, 64)
	})
	check.finish()
}

// scaleColumn returns the values of one nibble of the eight words.
func scaleColumn(words VecVirtual, nibble int, index, groups Mem) VecVirtual {
	offset, v := GP64(), YMM()
	MOVL(index, offset.As32())
	SHLQ(U8(6), offset) // a group has eight zero points and eight scales
	VPSRLD(U8(4*nibble), words, v)
	VPAND(constant("lowNibbleOfWord", 15), v, v)
	VCVTDQ2PS(v, v)
	VSUBPS(groups.Idx(offset, 1), v, v)
	VMULPS(groups.Idx(offset, 1).Offset(32), v, v)
	return v
}

// transposeHalves takes the columns 0 and 2, 1 and 3, 4 and 6, and 5 and 7 of four rows in each lane.
// It returns the rows.
func transposeHalves(columns [4]VecVirtual) [4]VecVirtual {
	zip := func(low, high func(...Op), a, b VecVirtual) (first, second VecVirtual) {
		first, second = YMM(), YMM()
		low(b, a, first)
		high(b, a, second)
		return first, second
	}
	columns01, columns23 := zip(VPUNPCKLWD, VPUNPCKHWD, columns[0], columns[1])
	columns45, columns67 := zip(VPUNPCKLWD, VPUNPCKHWD, columns[2], columns[3])
	upperLeft, lowerLeft := zip(VPUNPCKLDQ, VPUNPCKHDQ, columns01, columns23)
	upperRight, lowerRight := zip(VPUNPCKLDQ, VPUNPCKHDQ, columns45, columns67)
	row0, row1 := zip(VPUNPCKLQDQ, VPUNPCKHQDQ, upperLeft, upperRight)
	row2, row3 := zip(VPUNPCKLQDQ, VPUNPCKHQDQ, lowerLeft, lowerRight)
	return [4]VecVirtual{row0, row1, row2, row3}
}

// eightRows addresses rows that lie stride bytes apart.
type eightRows struct {
	halves              [2]Mem // rows 0 and 4
	stride, threeStride Register
}

func newEightRows(first Mem, stride Register) eightRows {
	r := eightRows{halves: [2]Mem{first, {Base: GP64()}}, stride: stride, threeStride: GP64()}
	LEAQ(first.Idx(stride, 4), r.halves[1].Base)
	LEAQ(Mem{Base: stride}.Idx(stride, 2), r.threeStride)
	return r
}

func (r eightRows) row(i int) Mem {
	half := r.halves[i/4]
	return [4]Mem{half, half.Idx(r.stride, 1), half.Idx(r.stride, 2), half.Idx(r.threeStride, 1)}[i%4]
}

func (r eightRows) advance(bytes int) {
	for _, half := range r.halves {
		advance(half, bytes)
	}
}
