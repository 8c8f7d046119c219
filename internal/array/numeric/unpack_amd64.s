//go:build !noasm

#include "textflag.h"
#include "vector_amd64.h"

// Each lane takes 16 fields, as two sets of 16-bit words.
//
// func vectorUnpack(dst, src []byte, bits uint, plan *unpackPlan) int
TEXT ·vectorUnpack(SB), NOSPLIT, $0-72
	MOVQ           plan+56(FP), AX
	VBROADCASTI128 (AX), Y4
	VBROADCASTI128 16(AX), Y5
	VBROADCASTI128 32(AX), Y6
	MOVQ           bits+48(FP), BX
	MOVL           $1, AX
	MOVQ           BX, CX
	SHLL           CX, AX
	VMOVD          AX, X7
	VPBROADCASTW   X7, Y7
	MOVQ           src_base+24(FP), DX
	ADDQ           src_len+32(FP), DX
	FOR_EACH(32)
	LEAQ           16(SI)(BX*2), R8
	CMPQ           R8, DX
	JHI            done
	VMOVDQU        (SI), X0
	VINSERTI128    $1, (SI)(BX*2), Y0, Y0
	VPSHUFB        Y5, Y0, Y1
	VPSHUFB        Y4, Y0, Y0
	VPMULLW        Y6, Y0, Y0 // up to the top of the word
	VPMULLW        Y6, Y1, Y1
	VPMULHUW       Y7, Y0, Y0 // and down to its bottom
	VPMULHUW       Y7, Y1, Y1
	VPACKUSWB      Y1, Y0, Y0
	VMOVDQU        Y0, (DI)(AX*1)
	LEAQ           (SI)(BX*4), SI
	REPEAT(32)
	MOVQ           AX, ret+64(FP)
	RET

#define FIELD(offset, y) \
	VMOVDQU offset(SI)(AX*4), y \
	VPSRLVD Y4, y, y            \
	VPAND   Y5, y, y

// func vectorField(dst []byte, src []uint32, shift, mask uint32) int
TEXT ·vectorField(SB), NOSPLIT, $0-64
	MOVQ      $0x0703060205010400, AX // undoes the order that packing within lanes gives
	VMOVQ     AX, X6
	VPMOVZXBD X6, Y6
	SPLAT(shift+48(FP), X4, Y4)
	SPLAT(mask+52(FP), X5, Y5)
	FOR_EACH(32)
	FIELD(0, Y0)
	FIELD(32, Y1)
	FIELD(64, Y2)
	FIELD(96, Y3)
	VPACKUSDW Y1, Y0, Y0
	VPACKUSDW Y3, Y2, Y2
	VPACKUSWB Y2, Y0, Y0
	VPERMD    Y0, Y6, Y0
	VMOVDQU   Y0, (DI)(AX*1)
	REPEAT(32)
	MOVQ      AX, ret+56(FP)
	RET
