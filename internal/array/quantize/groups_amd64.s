//go:build !noasm

#include "go_asm.h"
#include "textflag.h"
#include "vector_amd64.h"

// func vectorRanges(ranges []valueRange, values []float32, size int) uint32
TEXT ·vectorRanges(SB), NOSPLIT, $0-60
	MOVQ   ranges_base+0(FP), DI
	MOVQ   ranges_len+8(FP), BX
	MOVQ   values_base+24(FP), SI
	BROADCAST(0x7FFFFFFF, X15, Y15)
	VPXOR  Y14, Y14, Y14 // the greatest magnitudes, as integers
	VXORPS X13, X13, X13

group:
	MOVQ    size+48(FP), CX
	VMOVUPS (SI), Y0 // low
	VMOVAPS Y0, Y1   // high

sixteen:
	VMOVUPS (SI), Y2
	VMOVUPS 32(SI), Y3
	VMINPS  Y2, Y3, Y4
	VMAXPS  Y2, Y3, Y5
	VMINPS  Y4, Y0, Y0
	VMAXPS  Y5, Y1, Y1
	VPAND   Y15, Y2, Y2
	VPAND   Y15, Y3, Y3
	VPMAXSD Y2, Y3, Y2
	VPMAXSD Y2, Y14, Y14
	ADDQ    $64, SI
	SUBQ    $16, CX
	JNZ     sixteen

	REDUCE(VMINPS, Y0, X0, X2)
	REDUCE(VMAXPS, Y1, X1, X3)
	VUNPCKLPS X1, X0, X0
	VADDPS    X13, X0, X0 // makes a zero positive
	VMOVQ     X0, (DI)
	ADDQ      $valueRange__size, DI
	DECQ      BX
	JNZ       group

	REDUCE(VPMAXSD, Y14, X14, X2)
	VMOVD X14, AX
	MOVL  AX, ret+56(FP)
	VZEROUPPER
	RET

// ENCODE leaves in y the codes of eight values, as 32-bit integers.
#define ENCODE(at, y) \
	VMOVUPS    at(SI), y   \
	VSUBPS     Y10, y, y   \
	VMULPS     Y11, y, y   \
	VANDPS     Y13, y, Y2  \
	VORPS      Y12, Y2, Y2 \
	VADDPS     Y2, y, y    \
	CLAMP(Y14, Y15, y)     \
	VCVTTPS2DQ y, y

// func vectorEncodeGroups(codes []byte, values []float32, size int, maps []codeMap, r *rounding)
TEXT ·vectorEncodeGroups(SB), NOSPLIT, $0-88
	MOVQ         codes_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         maps_base+56(FP), DX
	MOVQ         maps_len+64(FP), BX
	MOVQ         r+80(FP), AX
	VBROADCASTSS rounding_bias(AX), Y12
	VBROADCASTSS rounding_biasSign(AX), Y13
	VBROADCASTSS rounding_low(AX), Y14
	VBROADCASTSS rounding_high(AX), Y15

group:
	MOVQ         size+48(FP), CX
	VBROADCASTSS codeMap_offset(DX), Y10
	VBROADCASTSS codeMap_factor(DX), Y11

sixteen:
	ENCODE(0, Y0)
	ENCODE(32, Y1)
	VPACKSSDW    Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPACKSSWB    X1, X0, X0
	VPSHUFD      $0xD8, X0, X0 // packing has interleaved the halves
	VMOVDQU      X0, (DI)
	ADDQ         $64, SI
	ADDQ         $16, DI
	SUBQ         $16, CX
	JNZ          sixteen

	ADDQ $codeMap__size, DX
	DECQ BX
	JNZ  group
	VZEROUPPER
	RET
