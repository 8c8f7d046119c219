//go:build !noasm

#include "go_asm.h"
#include "textflag.h"
#include "vector_amd64.h"

// In both kernels DI is the tile, DX the search, and Y14 and Y15 are the limits of a code.

#define NEAREST(low, high, value) \
	CLAMP(low, high, value) \
	VROUNDPS $8, value, value

// KEEP stores the lanes of value that the mask selects in a field of the tile. It uses Y0.
#define KEEP(mask, value, field) \
	VMOVUPS   field(DI), Y0       \
	VBLENDVPS mask, value, Y0, Y0 \
	VMOVUPS   Y0, field(DI)

#define LESS_THAN $0x11

#define SUM_Q Y3
#define SUM_QQ Y4
#define SUM_R Y5
#define SUM_RQ Y6
#define SUM_RR Y7
#define OFFSET Y10
#define FACTOR Y11
#define STEP Y12
#define COUNT Y13

// ADD_SQUARES takes a mapped value in Y0. It leaves the residual there, and the code in Y1.
#define ADD_SQUARES \
	VMOVAPS Y0, Y1             \
	NEAREST(Y14, Y15, Y1)      \
	VSUBPS  Y1, Y0, Y0         \
	VMULPS  Y1, Y1, Y2         \
	VADDPS  Y2, SUM_QQ, SUM_QQ \
	VMULPS  Y0, Y1, Y2         \
	VADDPS  Y2, SUM_RQ, SUM_RQ \
	VMULPS  Y0, Y0, Y2         \
	VADDPS  Y2, SUM_RR, SUM_RR

// The tiles take turns, so that the processor can sum for one while it divides for another.
//
// func vectorFit(tiles []tile, s *search, count, margin float32)
TEXT ·vectorFit(SB), NOSPLIT, $0-40
	MOVQ         s+24(FP), DX
	MOVQ         search_spans(DX), R8
	MOVQ         (search_spans+8)(DX), BX
	VBROADCASTSS count+32(FP), COUNT
	VBROADCASTSS search_lowCode(DX), Y14
	VBROADCASTSS search_highCode(DX), Y15

span:
	MOVQ tiles_base+0(FP), DI
	MOVQ tiles_len+8(FP), R9

nextTile:
	VBROADCASTSS (R8), Y0
	VMOVUPS      tile_offset(DI), OFFSET
	VMOVUPS      tile_anchor(DI), Y1
	VSUBPS       OFFSET, Y1, Y1
	VDIVPS       Y1, Y0, FACTOR
	VDIVPS       Y0, Y1, STEP
	VXORPS       SUM_Q, SUM_Q, SUM_Q
	VXORPS       SUM_QQ, SUM_QQ, SUM_QQ
	VXORPS       SUM_R, SUM_R, SUM_R
	VXORPS       SUM_RQ, SUM_RQ, SUM_RQ
	VXORPS       SUM_RR, SUM_RR, SUM_RR
	LEAQ         tile_values(DI), SI
	MOVQ         search_groupSize(DX), CX
	CMPB         search_hasOffset(DX), $0
	JEQ          withoutOffset

withOffset:
	VMOVUPS (SI), Y0
	VSUBPS  OFFSET, Y0, Y0
	VMULPS  FACTOR, Y0, Y0
	ADD_SQUARES
	VADDPS  Y1, SUM_Q, SUM_Q
	VADDPS  Y0, SUM_R, SUM_R
	ADDQ    $32, SI
	DECQ    CX
	JNZ     withOffset
	JMP     solve

	// The offset and the intercept are zero, so SUM_Q and SUM_R have no effect.
withoutOffset:
	VMULPS (SI), FACTOR, Y0
	ADD_SQUARES
	ADDQ   $32, SI
	DECQ   CX
	JNZ    withoutOffset
	VXORPS Y8, Y8, Y8
	VXORPS Y9, Y9, Y9
	JMP    solveSlope

solve:
	VMULPS       COUNT, SUM_QQ, Y0
	VMULPS       SUM_Q, SUM_Q, Y1
	VSUBPS       Y1, Y0, Y0         // determinant
	VMULPS       OFFSET, FACTOR, Y1
	VXORPS       Y9, Y9, Y9
	VSUBPS       Y1, Y9, Y9         // maxIntercept
	VMULPS       SUM_QQ, SUM_R, Y1
	VMULPS       SUM_Q, SUM_RQ, Y2
	VSUBPS       Y2, Y1, Y1
	VDIVPS       Y0, Y1, Y8
	VMINPS       Y9, Y8, Y8         // intercept

solveSlope:
	VMULPS       Y8, SUM_Q, Y0
	VSUBPS       Y0, SUM_RQ, Y1     // covariance
	VDIVPS       SUM_QQ, Y1, Y2     // slope
	VMULPS       COUNT, Y8, Y0
	VSUBPS       SUM_R, Y0, Y0
	VSUBPS       SUM_R, Y0, Y0
	VMULPS       Y8, Y0, Y0
	VADDPS       SUM_RR, Y0, Y0     // shifted
	VMULPS       Y2, Y1, Y1
	VSUBPS       Y1, Y0, Y1         // remaining
	VMULPS       STEP, STEP, Y3     // squaredStep
	VBROADCASTSS margin+36(FP), Y4
	VADDPS       Y1, Y4, Y4
	VMULPS       Y3, Y4, Y4
	VCMPPS       LESS_THAN, tile_fitError(DI), Y4, Y4
	VMULPS       Y3, Y1, Y1
	KEEP(Y4, Y1, tile_fitError)
	VMULPS       STEP, Y2, Y2
	VADDPS       STEP, Y2, Y2
	KEEP(Y4, Y2, tile_scale)
	VSUBPS       Y9, Y8, Y8
	VMULPS       STEP, Y8, Y8
	KEEP(Y4, Y8, tile_offset)

	ADDQ $tile__size, DI
	DECQ R9
	JNZ  nextTile
	ADDQ $4, R8
	DECQ BX
	JNZ  span
	VZEROUPPER
	RET

#define SUM Y2
#define SCALE Y3
#define MINIMUM Y4
#define SCALE_MULTIPLE Y5
#define MINIMUM_MULTIPLE Y6
#define NEAREST_SCALE Y7
#define NEAREST_MINIMUM Y8
#define LOW_MULTIPLE Y9
#define HIGH_MULTIPLE Y10
#define SCALE_UNIT Y12
#define MINIMUM_UNIT Y13

// func vectorSnap(t *tile, s *search, scaleUnit, minimumUnit float32)
TEXT ·vectorSnap(SB), NOSPLIT, $0-24
	MOVQ         t+0(FP), DI
	MOVQ         s+8(FP), DX
	MOVQ         search_moves(DX), R8
	MOVQ         (search_moves+8)(DX), BX
	VBROADCASTSS scaleUnit+16(FP), SCALE_UNIT
	VBROADCASTSS minimumUnit+20(FP), MINIMUM_UNIT
	VBROADCASTSS search_lowMultiple(DX), LOW_MULTIPLE
	VBROADCASTSS search_highMultiple(DX), HIGH_MULTIPLE
	VBROADCASTSS search_lowCode(DX), Y14
	VBROADCASTSS search_highCode(DX), Y15
	VMOVUPS      tile_scale(DI), Y0
	VDIVPS       SCALE_UNIT, Y0, NEAREST_SCALE
	NEAREST(LOW_MULTIPLE, HIGH_MULTIPLE, NEAREST_SCALE)
	VXORPS       Y0, Y0, Y0
	VSUBPS       tile_offset(DI), Y0, Y0
	VDIVPS       MINIMUM_UNIT, Y0, NEAREST_MINIMUM
	NEAREST(LOW_MULTIPLE, HIGH_MULTIPLE, NEAREST_MINIMUM)

move:
	VBROADCASTSS move_scale(R8), Y0
	VADDPS       Y0, NEAREST_SCALE, SCALE_MULTIPLE
	CLAMP(LOW_MULTIPLE, HIGH_MULTIPLE, SCALE_MULTIPLE)
	VBROADCASTSS move_minimum(R8), Y0
	VADDPS       Y0, NEAREST_MINIMUM, MINIMUM_MULTIPLE
	CLAMP(LOW_MULTIPLE, HIGH_MULTIPLE, MINIMUM_MULTIPLE)
	VMULPS       SCALE_UNIT, SCALE_MULTIPLE, SCALE
	VMULPS       MINIMUM_UNIT, MINIMUM_MULTIPLE, MINIMUM
	BROADCAST(0x3F800000, X0, Y0) // 1
	VDIVPS       SCALE, Y0, FACTOR
	VXORPS       SUM, SUM, SUM
	LEAQ         tile_values(DI), SI
	MOVQ         search_groupSize(DX), CX

value:
	VADDPS (SI), MINIMUM, Y0 // raised
	VMULPS FACTOR, Y0, Y1
	NEAREST(Y14, Y15, Y1)
	VMULPS SCALE, Y1, Y1
	VSUBPS Y0, Y1, Y1
	VMULPS Y1, Y1, Y1
	VADDPS Y1, SUM, SUM
	ADDQ   $32, SI
	DECQ   CX
	JNZ    value

	VCMPPS LESS_THAN, tile_snapError(DI), SUM, Y1
	KEEP(Y1, SUM, tile_snapError)
	KEEP(Y1, SCALE_MULTIPLE, tile_scaleMultiple)
	KEEP(Y1, MINIMUM_MULTIPLE, tile_minimumMultiple)

	ADDQ $move__size, R8
	DECQ BX
	JNZ  move
	VZEROUPPER
	RET
