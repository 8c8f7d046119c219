//go:build !noasm

#include "textflag.h"
#include "vector_amd64.h"

// func vectorFloat16(dst []float32, src []byte) int
TEXT ·vectorFloat16(SB), NOSPLIT, $0-56
	SPLAT($0x00400000, X3, Y3) // the quiet bit of a float32
	FOR_EACH(8)
	VCVTPH2PS (SI)(AX*2), Y0

	// The conversion sets the quiet bit of every NaN: clear it where the source has it clear.
	VPMOVZXWD (SI)(AX*2), Y1
	VPSLLD    $13, Y1, Y1
	VPANDN    Y3, Y1, Y1
	VCMPPS    $3, Y0, Y0, Y2 // unordered: all ones for a NaN
	VPAND     Y2, Y1, Y1
	VPXOR     Y1, Y0, Y0
	VMOVDQU   Y0, (DI)(AX*4)
	REPEAT(8)
	MOVQ      AX, ret+48(FP)
	RET

// func vectorBFloat16(dst []float32, src []byte) int
TEXT ·vectorBFloat16(SB), NOSPLIT, $0-56
	FOR_EACH(8)
	VPMOVZXWD (SI)(AX*2), Y0
	VPSLLD    $16, Y0, Y0
	VMOVDQU   Y0, (DI)(AX*4)
	REPEAT(8)
	MOVQ      AX, ret+48(FP)
	RET

// A code, with a zero put before its exponent, is the float16 of a 256th of its value.
//
// func vectorFloat8E4M3FN(dst []float32, src []byte) int
TEXT ·vectorFloat8E4M3FN(SB), NOSPLIT, $0-56
	SPLAT($0xbf80bf80, X4, Y4) // sign and magnitude
	SPLAT($0x3f803f80, X5, Y5) // the magnitude, which is all ones in a NaN
	SPLAT($0x41804180, X6, Y6) // what turns that into a float16's NaN
	SPLAT($0x43800000, X7, Y7) // 256
	FOR_EACH(16)
	VPMOVSXBW    (SI)(AX*1), Y0
	VPSLLW       $7, Y0, Y0
	VPAND        Y5, Y0, Y1
	VPAND        Y4, Y0, Y0
	VPCMPEQW     Y5, Y1, Y1
	VPAND        Y6, Y1, Y1
	VPXOR        Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VCVTPH2PS    X0, Y0
	VCVTPH2PS    X1, Y1
	VMULPS       Y7, Y0, Y0
	VMULPS       Y7, Y1, Y1
	VMOVUPS      Y0, (DI)(AX*4)
	VMOVUPS      Y1, 32(DI)(AX*4)
	REPEAT(16)
	MOVQ         AX, ret+48(FP)
	RET

#define FROM_BYTES(extend) \
	FOR_EACH(16)               \
	extend    (SI)(AX*1), Y0   \
	extend    8(SI)(AX*1), Y1  \
	VCVTDQ2PS Y0, Y0           \
	VCVTDQ2PS Y1, Y1           \
	VMOVUPS   Y0, (DI)(AX*4)   \
	VMOVUPS   Y1, 32(DI)(AX*4) \
	REPEAT(16)

// A code is the exponent of a float32. The lowest and the highest, 2^-127 and NaN, have the top fraction bit too.
//
// func vectorFloat8E8M0(dst []float32, src []byte) int
TEXT ·vectorFloat8E8M0(SB), NOSPLIT, $0-56
	SPLAT($0x00400000, X3, Y3)
	SPLAT($0x7f800000, X4, Y4)
	FOR_EACH(8)
	VPMOVZXBD (SI)(AX*1), Y0
	VPSLLD    $23, Y0, Y0
	VPCMPEQD  Y4, Y0, Y1
	VPAND     Y3, Y1, Y1
	VPMAXSD   Y3, Y0, Y0
	VPOR      Y1, Y0, Y0
	VMOVDQU   Y0, (DI)(AX*4)
	REPEAT(8)
	MOVQ      AX, ret+48(FP)
	RET

// func vectorInt8(dst []float32, src []byte) int
TEXT ·vectorInt8(SB), NOSPLIT, $0-56
	FROM_BYTES(VPMOVSXBD)
	MOVQ AX, ret+48(FP)
	RET

// func vectorUint8(dst []float32, src []byte) int
TEXT ·vectorUint8(SB), NOSPLIT, $0-56
	FROM_BYTES(VPMOVZXBD)
	MOVQ AX, ret+48(FP)
	RET

// Each of a value's four bytes is looked up in its own plane, which is quicker than a gather.
//
// func vectorLookUp(dst []float32, src []byte, planes *[4][16]byte) int
TEXT ·vectorLookUp(SB), NOSPLIT, $0-64
	MOVQ           planes+48(FP), AX
	VBROADCASTI128 (AX), Y8
	VBROADCASTI128 16(AX), Y9
	VBROADCASTI128 32(AX), Y10
	VBROADCASTI128 48(AX), Y11
	MOVQ           $0x0705030106040200, AX // undoes the order that interleaving within lanes gives
	VMOVQ          AX, X12
	VPMOVZXBD      X12, Y12
	SPLAT($0xf0f0f0f0, X13, Y13)
	FOR_EACH(32)
	VPERMD         (SI)(AX*1), Y12, Y3
	VPTEST         Y13, Y3
	JNZ            done
	VPSHUFB        Y3, Y8, Y0
	VPSHUFB        Y3, Y9, Y1
	VPSHUFB        Y3, Y10, Y2
	VPSHUFB        Y3, Y11, Y3
	VPUNPCKLBW     Y1, Y0, Y4
	VPUNPCKHBW     Y1, Y0, Y5
	VPUNPCKLBW     Y3, Y2, Y6
	VPUNPCKHBW     Y3, Y2, Y7
	VPUNPCKLWD     Y6, Y4, Y0
	VPUNPCKHWD     Y6, Y4, Y1
	VPUNPCKLWD     Y7, Y5, Y2
	VPUNPCKHWD     Y7, Y5, Y3
	VMOVDQU        Y0, (DI)(AX*4)
	VMOVDQU        Y1, 32(DI)(AX*4)
	VMOVDQU        Y2, 64(DI)(AX*4)
	VMOVDQU        Y3, 96(DI)(AX*4)
	REPEAT(32)
	MOVQ           AX, ret+56(FP)
	RET

// func vectorToFloat64(dst []float64, src []float32) int
TEXT ·vectorToFloat64(SB), NOSPLIT, $0-56
	FOR_EACH(4)
	VCVTPS2PD (SI)(AX*4), Y0
	VMOVUPD   Y0, (DI)(AX*8)
	REPEAT(4)
	MOVQ      AX, ret+48(FP)
	RET
