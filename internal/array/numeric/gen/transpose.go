package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// transpose emits the kernel that transposes elements of 1 or 2 bytes, in squares of 8 by 8.
// Bytes are widened to 16 bits while they are in registers.
func transpose(width int) {
	begin(fmt.Sprint("transpose", 8*width), "func(dst, src *byte, dstStride, srcStride, rows, columns int)")
	dstStride, srcStride := integer("dstStride"), integer("srcStride")
	dstStrip, srcStrip := integer("dst"), integer("src") // a strip is 8 columns of src
	countDown("strip", integer("columns"), 8, func() {
		dst := newEightRows(Mem{Base: copied(dstStrip)}, dstStride)
		src := newEightRows(Mem{Base: copied(srcStrip)}, srcStride)
		countDown("square", integer("rows"), 8, func() {
			transposeSquare(dst, src, width)
			dst.advance(8 * width)
			for _, half := range src.halves {
				LEAQ(half.Idx(srcStride, 8), half.Base)
			}
		})
		ADDQ(U8(8*width), srcStrip)
		LEAQ(Mem{Base: dstStrip}.Idx(dstStride, 8), dstStrip)
	})
	RET()
}

func transposeSquare(dst, src eightRows, width int) {
	var rows [8]VecVirtual
	for i := range rows {
		rows[i] = XMM()
		if width == 1 {
			VPMOVZXBW(src.row(i), rows[i])
		} else {
			VMOVDQU(src.row(i), rows[i])
		}
	}
	for range 3 { // each round moves one bit from the index of an element's row to that of its column
		var next [8]VecVirtual
		for i := range 4 {
			next[2*i], next[2*i+1] = XMM(), XMM()
			VPUNPCKLWD(rows[i+4], rows[i], next[2*i])
			VPUNPCKHWD(rows[i+4], rows[i], next[2*i+1])
		}
		rows = next
	}
	for i, row := range rows {
		if width == 1 {
			VPACKUSWB(row, row, row)
			VMOVQ(row, dst.row(i))
		} else {
			VMOVDQU(row, dst.row(i))
		}
	}
}

func copied(from Register) GPVirtual {
	r := GP64()
	MOVQ(from, r)
	return r
}
