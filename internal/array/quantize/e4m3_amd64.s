//go:build !noasm

#include "go_asm.h"
#include "textflag.h"
#include "vector_amd64.h"

#define GREATEST(at, y) \
	VPAND   at(SI), Y15, Y2 \
	VPMAXSD Y2, y, y

// func vectorGreatestMagnitude(values []float32) uint32
TEXT ·vectorGreatestMagnitude(SB), NOSPLIT, $0-28
	MOVQ  values_base+0(FP), SI
	MOVQ  values_len+8(FP), CX
	BROADCAST(0x7FFFFFFF, X15, Y15)
	VPXOR Y0, Y0, Y0
	VPXOR Y1, Y1, Y1

run:
	GREATEST(0, Y0)
	GREATEST(32, Y1)
	GREATEST(64, Y0)
	GREATEST(96, Y1)
	ADDQ $128, SI
	SUBQ $32, CX
	JNZ  run

	VPMAXSD Y1, Y0, Y0
	REDUCE(VPMAXSD, Y0, X0, X2)
	VMOVD   X0, AX
	MOVL    AX, ret+24(FP)
	VZEROUPPER
	RET

#define BYTE_ORDER Y10
#define FACTOR Y11
#define SHIFT Y12
#define MIN_NORMAL Y13
#define EXPONENT_MASK Y14
#define MAGNITUDE_MASK Y15

// ENCODE leaves in y the codes of eight values, as 32-bit integers.
#define ENCODE(at, y) \
	VMULPS  at(SI), FACTOR, Y4         \
	VPAND   MAGNITUDE_MASK, Y4, y      \
	VPAND   EXPONENT_MASK, Y4, Y5      \
	VPMAXSD MIN_NORMAL, Y5, Y5         \
	VPADDD  SHIFT, Y5, Y6              \
	VADDPS  Y6, y, y                   \
	VPSUBD  Y6, y, y                   \
	VPSUBD  MIN_NORMAL, Y5, Y5         \
	VPANDN  Y4, MAGNITUDE_MASK, Y4     \
	VPSRLD  $const_droppedBits, Y5, Y5 \
	VPSRLD  $24, Y4, Y4                \
	VPADDD  Y5, y, y                   \
	VPOR    Y4, y, y

// func vectorEncodeFP8(codes []byte, values []float32, factor float32)
TEXT ·vectorEncodeFP8(SB), NOSPLIT, $0-52
	MOVQ         codes_base+0(FP), DI
	MOVQ         values_base+24(FP), SI
	MOVQ         values_len+32(FP), CX
	VBROADCASTSS factor+48(FP), FACTOR
	BROADCAST((const_droppedBits<<23), X12, SHIFT)
	BROADCAST(const_minNormalBits, X13, MIN_NORMAL)
	BROADCAST(const_infinityBits, X14, EXPONENT_MASK)
	BROADCAST(0x7FFFFFFF, X15, MAGNITUDE_MASK)
	MOVQ         $0x0703060205010400, AX // undoes the interleaving of the packs
	VMOVQ        AX, X10
	VPMOVZXBD    X10, BYTE_ORDER

run:
	ENCODE(0, Y0)
	ENCODE(32, Y1)
	ENCODE(64, Y2)
	ENCODE(96, Y3)
	VPACKUSDW Y1, Y0, Y0
	VPACKUSDW Y3, Y2, Y2
	VPACKUSWB Y2, Y0, Y0
	VPERMD    Y0, BYTE_ORDER, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $128, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       run
	VZEROUPPER
	RET
