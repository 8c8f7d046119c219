//go:build !noasm

#include "textflag.h"
#include "vector_amd64.h"

// LOAD_NUMBERS puts 16 elements in Y0 and Y1, and leaves the loop if one is a NaN.
#define LOAD_NUMBERS \
	VMOVUPS (SI)(AX*4), Y0   \
	VMOVUPS 32(SI)(AX*4), Y1 \
	VCMPPS  $3, Y0, Y1, Y2   \
	VTESTPS Y2, Y2           \
	JNZ     done

// func vectorToFloat16(dst []uint16, src []float32) int
TEXT ·vectorToFloat16(SB), NOSPLIT, $0-56
	FOR_EACH(16)
	LOAD_NUMBERS
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	VCVTPS2PH $0, Y1, 16(DI)(AX*2)
	REPEAT(16)
	MOVQ      AX, ret+48(FP)
	RET

// The upper halves of the elements are parted from the lower, so that one vector rounds all 16.
//
// func vectorToBFloat16(dst []uint16, src []float32) int
TEXT ·vectorToBFloat16(SB), NOSPLIT, $0-56
	MOVQ        $0x0d0c090805040100, AX
	VMOVQ       AX, X4
	MOVQ        $0x0f0e0b0a07060302, AX
	VPINSRQ     $1, AX, X4, X4
	VINSERTI128 $1, X4, Y4, Y4
	SPLAT($0x00010001, X5, Y5)
	SPLAT($0x7ffe7ffe, X6, Y6)
	FOR_EACH(16)
	LOAD_NUMBERS
	VPSHUFB     Y4, Y0, Y0
	VPSHUFB     Y4, Y1, Y1
	VPUNPCKLQDQ Y1, Y0, Y2  // lower
	VPUNPCKHQDQ Y1, Y0, Y3  // upper
	VPAND       Y5, Y3, Y0
	VPOR        Y6, Y0, Y0
	VPAVGW      Y2, Y0, Y0  // (lower + 0x7fff + the last bit of upper) / 2
	VPSRLW      $15, Y0, Y0 // that sum's carry
	VPADDW      Y3, Y0, Y0
	VPERMQ      $0xd8, Y0, Y0
	VMOVDQU     Y0, (DI)(AX*2)
	REPEAT(16)
	MOVQ        AX, ret+48(FP)
	RET
