#include "textflag.h"

// FOR_EACH_VECTOR starts a loop whose body finds 8 elements at (SI)(AX*2) and leaves their values in Y0.
#define FOR_EACH_VECTOR \
	MOVQ dst_base+0(FP), DI  \
	MOVQ dst_len+8(FP), CX   \
	MOVQ src_base+24(FP), SI \
	XORL AX, AX              \
	JMP  check               \
loop:

#define STORE_AND_REPEAT \
	VMOVDQU Y0, (DI)(AX*4) \
	ADDQ    $8, AX         \
check:                     \
	CMPQ    AX, CX         \
	JLT     loop           \
	VZEROUPPER

// func vectorFloat16(dst []float32, src []byte)
TEXT ·vectorFloat16(SB), NOSPLIT, $0-48
	MOVL         $0x00400000, AX // the quiet bit of a float32
	VMOVD        AX, X3
	VPBROADCASTD X3, Y3

	FOR_EACH_VECTOR
	VCVTPH2PS (SI)(AX*2), Y0

	// The conversion sets the quiet bit of every NaN: clear it where the source has it clear.
	VPMOVZXWD (SI)(AX*2), Y1
	VPSLLD    $13, Y1, Y1
	VPANDN    Y3, Y1, Y1
	VCMPPS    $3, Y0, Y0, Y2 // unordered: all ones for a NaN
	VPAND     Y2, Y1, Y1
	VPXOR     Y1, Y0, Y0
	STORE_AND_REPEAT
	RET

// func vectorBFloat16(dst []float32, src []byte)
TEXT ·vectorBFloat16(SB), NOSPLIT, $0-48
	FOR_EACH_VECTOR
	VPMOVZXWD (SI)(AX*2), Y0
	VPSLLD    $16, Y0, Y0
	STORE_AND_REPEAT
	RET
