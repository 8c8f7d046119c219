//go:build !noasm

#include "textflag.h"

// OPERANDS loads the arguments that two kernels share.
#define OPERANDS \
	MOVQ codes_base+0(FP), DI     \
	MOVQ codes_len+8(FP), CX      \
	MOVQ scales+24(FP), SI        \
	MOVQ zeros_first+32(FP), R8   \
	MOVQ zeros_step+40(FP), R9    \
	MOVQ biases_first+48(FP), R10 \
	MOVQ biases_step+56(FP), R11

#define SCALE_8(codes, zeros, scales, biases) \
	VMOVUPS codes, Y0      \
	VSUBPS  zeros, Y0, Y0  \
	VMULPS  scales, Y0, Y0 \
	VADDPS  biases, Y0, Y0 \
	VMOVUPS Y0, codes

#define SCALE_1(code, zero, scale, bias) \
	VMOVSS code, X0      \
	VSUBSS zero, X0, X0  \
	VMULSS scale, X0, X0 \
	VADDSS bias, X0, X0  \
	VMOVSS X0, code

// func vectorScaleRuns(codes []float32, scales *float32, zeros, biases operand, run, firstRun int64)
TEXT ·vectorScaleRuns(SB), NOSPLIT, $0-80
	OPERANDS
	MOVQ run+64(FP), DX
	MOVQ firstRun+72(FP), BX

group:
	CMPQ         BX, CX
	CMOVQGT      CX, BX
	SUBQ         BX, CX
	VBROADCASTSS (R8), Y1
	VBROADCASTSS (SI), Y2
	VBROADCASTSS (R10), Y3
	SUBQ         $16, BX
	JLT          rest

sixteen:
	SCALE_8((DI), Y1, Y2, Y3)
	SCALE_8(32(DI), Y1, Y2, Y3)
	ADDQ $64, DI
	SUBQ $16, BX
	JGE  sixteen

rest:
	ADDQ $16, BX
	JNZ  one

next:
	ADDQ  $4, SI
	ADDQ  R9, R8
	ADDQ  R11, R10
	MOVQ  DX, BX
	TESTQ CX, CX
	JNZ   group
	VZEROUPPER
	RET

one:
	SCALE_1((DI), X1, X2, X3)
	ADDQ $4, DI
	DECQ BX
	JNZ  one
	JMP  next

// func vectorScaleEach(codes []float32, scales *float32, zeros, biases operand)
TEXT ·vectorScaleEach(SB), NOSPLIT, $0-64
	OPERANDS
	JMP check

eight:
	SCALE_8((DI), (R8), (SI), (R10))
	ADDQ $32, DI
	ADDQ $32, SI
	LEAQ (R8)(R9*8), R8
	LEAQ (R10)(R11*8), R10

check:
	SUBQ $8, CX
	JGE  eight
	ADDQ $8, CX
	JZ   done

one:
	SCALE_1((DI), (R8), (SI), (R10))
	ADDQ $4, DI
	ADDQ $4, SI
	ADDQ R9, R8
	ADDQ R11, R10
	DECQ CX
	JNZ  one

done:
	VZEROUPPER
	RET

// TWO_GROUPS puts those of two neighbouring columns in each lane of y. Gather instructions are slower on many processors.
#define TWO_GROUPS(offset, y) \
	MOVQ         offset(BX), AX  \
	MOVL         AX, DX          \
	SHRQ         $32, AX         \
	VBROADCASTSD (SI)(DX*8), y   \
	VBROADCASTSD (SI)(AX*8), Y7  \
	VPBLENDD     $0xcc, Y7, y, y

// func vectorScaleGathered(codes []float32, groupOf *int32, groups *Group)
TEXT ·vectorScaleGathered(SB), NOSPLIT, $0-40
	MOVQ codes_base+0(FP), DI
	MOVQ codes_len+8(FP), CX
	MOVQ groupOf+24(FP), BX
	MOVQ groups+32(FP), SI
	JMP  check

eight:
	TWO_GROUPS(0, Y1)
	TWO_GROUPS(8, Y2)
	TWO_GROUPS(16, Y3)
	TWO_GROUPS(24, Y4)
	VPBLENDD $0xf0, Y3, Y1, Y1
	VPBLENDD $0xf0, Y4, Y2, Y2
	VSHUFPS  $0x88, Y2, Y1, Y3 // zeros
	VSHUFPS  $0xdd, Y2, Y1, Y4 // scales
	VMOVUPS  (DI), Y0
	VSUBPS   Y3, Y0, Y0
	VMULPS   Y4, Y0, Y0
	VMOVUPS  Y0, (DI)
	ADDQ     $32, DI
	ADDQ     $32, BX

check:
	SUBQ $8, CX
	JGE  eight
	ADDQ $8, CX
	JZ   done

one:
	MOVL   (BX), AX
	VMOVSS (DI), X0
	VSUBSS (SI)(AX*8), X0, X0
	VMULSS 4(SI)(AX*8), X0, X0
	VMOVSS X0, (DI)
	ADDQ   $4, DI
	ADDQ   $4, BX
	DECQ   CX
	JNZ    one

done:
	VZEROUPPER
	RET

// func vectorDivide(dst []float32, divisor float32) int
TEXT ·vectorDivide(SB), NOSPLIT, $0-40
	MOVQ         dst_base+0(FP), DI
	MOVQ         dst_len+8(FP), CX
	VBROADCASTSS divisor+24(FP), Y1
	ANDQ         $-8, CX
	MOVQ         CX, ret+32(FP)
	JZ           done

eight:
	VMOVUPS (DI), Y0
	VDIVPS  Y1, Y0, Y0
	VMOVUPS Y0, (DI)
	ADDQ    $32, DI
	SUBQ    $8, CX
	JNZ     eight

done:
	VZEROUPPER
	RET
