//go:build !noasm

#include "textflag.h"

// FOUR_COLUMNS turns 4 columns of the 8 rows at AX and BX into 4 rows at to.
#define FOUR_COLUMNS(offset, to) \
	VMOVUPS     offset(AX), X0                \
	VMOVUPS     offset(AX)(R9*1), X1          \
	VMOVUPS     offset(AX)(R9*2), X2          \
	VMOVUPS     offset(AX)(R11*1), X3         \
	VINSERTF128 $1, offset(BX), Y0, Y0        \
	VINSERTF128 $1, offset(BX)(R9*1), Y1, Y1  \
	VINSERTF128 $1, offset(BX)(R9*2), Y2, Y2  \
	VINSERTF128 $1, offset(BX)(R11*1), Y3, Y3 \
	VUNPCKLPS   Y1, Y0, Y4                    \
	VUNPCKHPS   Y1, Y0, Y5                    \
	VUNPCKLPS   Y3, Y2, Y6                    \
	VUNPCKHPS   Y3, Y2, Y7                    \
	VUNPCKLPD   Y6, Y4, Y0                    \
	VUNPCKHPD   Y6, Y4, Y1                    \
	VUNPCKLPD   Y7, Y5, Y2                    \
	VUNPCKHPD   Y7, Y5, Y3                    \
	VMOVUPS     Y0, (to)                      \
	VMOVUPS     Y1, (to)(R8*1)                \
	VMOVUPS     Y2, (to)(R8*2)                \
	VMOVUPS     Y3, (to)(R10*1)

// PREFETCH asks for the 4 rows that lie 16 below those at to. The processor does not foresee such strides.
#define PREFETCH(to) \
	LEAQ       (to)(R8*8), BX \
	LEAQ       (BX)(R8*8), BX \
	PREFETCHT1 (BX)           \
	PREFETCHT1 (BX)(R8*1)     \
	PREFETCHT1 (BX)(R8*2)     \
	PREFETCHT1 (BX)(R10*1)

// func transpose32(dst, src *byte, dstStride, srcStride, rows, columns int)
TEXT ·transpose32(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ dstStride+16(FP), R8
	MOVQ srcStride+24(FP), R9
	MOVQ columns+40(FP), R12
	LEAQ (R8)(R8*2), R10
	LEAQ (R9)(R9*2), R11

columns:
	MOVQ SI, AX
	MOVQ DI, DX
	MOVQ rows+32(FP), CX

rows:
	LEAQ (AX)(R9*4), BX
	LEAQ (DX)(R8*4), R13
	FOUR_COLUMNS(0, DX)
	FOUR_COLUMNS(16, R13)
	PREFETCH(DX)
	PREFETCH(R13)
	LEAQ (AX)(R9*8), AX
	ADDQ $32, DX
	SUBQ $8, CX
	JGT  rows

	ADDQ $32, SI
	LEAQ (DI)(R8*8), DI
	SUBQ $8, R12
	JGT  columns
	VZEROUPPER
	RET
