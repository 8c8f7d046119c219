//go:build !noasm

#include "textflag.h"

// EACH applies a macro to the four sums, with their offsets in a panel's row.
#define EACH(do) \
	do(0, Y0)  \
	do(32, Y1) \
	do(64, Y2) \
	do(96, Y3)

#define CLEAR(at, sum) VXORPS sum, sum, sum

#define ADD_TERM(at, sum) \
	VMULPS at(DX), Y8, Y9 \
	VADDPS Y9, sum, sum

// SWAP_LANES takes two sums from the order of a panel to that of their columns.
#define SWAP_LANES(first, second) \
	VPERM2F128 $0x20, second, first, Y9     \
	VPERM2F128 $0x31, second, first, second \
	VMOVAPS    Y9, first

#define ADD_TO_DST(at, sum) \
	VMULPS  Y10, sum, sum    \
	VADDPS  at(DI), sum, sum \
	VMOVUPS sum, at(DI)

// func vectorAddPanel(dst, left, panel *float32, rows, stride, rank int, scale float32)
TEXT ·vectorAddPanel(SB), NOSPLIT, $0-52
	MOVQ         dst+0(FP), DI
	MOVQ         left+8(FP), SI
	MOVQ         rows+24(FP), BX
	MOVQ         stride+32(FP), R8
	VBROADCASTSS scale+48(FP), Y10

row:
	MOVQ panel+16(FP), DX
	MOVQ rank+40(FP), CX
	EACH(CLEAR)

term:
	VBROADCASTSS (SI), Y8
	EACH(ADD_TERM)
	ADDQ         $4, SI
	ADDQ         $128, DX
	DECQ         CX
	JNZ          term

	SWAP_LANES(Y0, Y1)
	SWAP_LANES(Y2, Y3)
	EACH(ADD_TO_DST)
	LEAQ (DI)(R8*4), DI
	DECQ BX
	JNZ  row
	VZEROUPPER
	RET
