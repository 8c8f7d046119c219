//go:build !noasm

#include "textflag.h"
#include "vector_arm64.h"

// These kernels are of the type runsKernel. Besides the registers in vector_arm64.h, they use:
//
//	R2, R3      the length of a run, and how many runs are left
//	R4 to R6    the next scale, zero point and bias
//	R7          how many elements of the run are left
//	V8 to V10   the run's scale, zero point and bias
//	V11         the overall factor
//	V12 to V15  byte 0 to 3 of the run's 16 values
//	V16 to V19  the levels
//	V20 to V22  constants for taking codes out of bytes or words

#define BEGIN \
	MOVD  dst_base+0(FP), R0      \
	MOVD  src_base+24(FP), R1     \
	MOVD  run+48(FP), R2          \
	MOVD  scales_base+56(FP), R4  \
	MOVD  scales_len+64(FP), R3   \
	MOVD  zeros_base+80(FP), R5   \
	MOVD  biases_base+104(FP), R6 \
	MOVWU factor+144(FP), R9      \
	VDUP  R9, V11.S4              \
	CONSTANTS

// END leaves 1 in R9 if there was no NaN, and otherwise 0.
#define END \
	TEST_NANS \
	CSET VC, R9

// EACH_RUN runs prepare once for each run, and step for each 16 of its elements.
#define EACH_RUN(prepare, step) \
nextRun:                    \
	VLD1R.P 4(R4), [V8.S4]  \
	VLD1R.P 4(R5), [V9.S4]  \
	VLD1R.P 4(R6), [V10.S4] \
	prepare                 \
	MOVD    R2, R7          \
sixteen:                    \
	step                    \
	SUBS    $16, R7         \
	BGT     sixteen         \
	SUBS    $1, R3          \
	BGT     nextRun

#define NOTHING

#define AFFINE \
	APPLY(FSUB4, 9) \
	APPLY(FMUL4, 8) \
	APPLY(FADD4, 10)

// 8-bit codes

#define FLOAT8_VALUES \
	LOAD_FLOAT8 \
	APPLY(FMUL4, 8)

#define INT8_VALUES \
	LOAD_INT8 \
	AFFINE    \
	APPLY(FMUL4, 11)

#define UINT8_VALUES \
	LOAD_UINT8 \
	AFFINE

#define SCALE_16(values, store) \
	values      \
	RECORD_NANS \
	store

#define SCALE(values, store) \
	BEGIN                                      \
	EACH_RUN(NOTHING, SCALE_16(values, store)) \
	END

// 4-bit codes: a run's 16 possible values are computed and rounded once, and each code is looked up among them.

#define LOAD_LEVELS \
	MOVD  levels+128(FP), R8                     \
	VLD1  (R8), [V16.S4, V17.S4, V18.S4, V19.S4] \
	MOVD  shift+136(FP), R8                      \
	VMOVI $15, V22.B16

// PACKED_SETUP makes the shifts that bring a byte's first and second code to its low half. R8 has the first's position.
#define PACKED_SETUP \
	NEG  R8, R9      \
	VDUP R9, V20.B16 \
	SUB  $4, R8, R9  \
	VDUP R9, V21.B16

// PACKED_CODES and WORD_CODES each put 16 codes in the bytes of V4.
#define PACKED_CODES \
	VLD1.P 8(R1), [V4.B8]         \
	USHL16(21, 4, 5)              \
	USHL16(20, 4, 4)              \
	VZIP1  V5.B16, V4.B16, V4.B16 \
	VAND   V22.B16, V4.B16, V4.B16

#define WORD_SETUP \
	NEG  R8, R9 \
	VDUP R9, V20.S4

#define WORD_CODES \
	LOAD_FLOAT32                 \
	APPLY(USHL4, 20)             \
	VUZP1 V1.H8, V0.H8, V4.H8    \
	VUZP1 V3.H8, V2.H8, V5.H8    \
	VUZP1 V5.B16, V4.B16, V4.B16 \
	VAND  V22.B16, V4.B16, V4.B16

#define COPY_LEVELS \
	VMOV V16.B16, V0.B16 \
	VMOV V17.B16, V1.B16 \
	VMOV V18.B16, V2.B16 \
	VMOV V19.B16, V3.B16

// SPLIT_FLOAT32 parts the bytes of the 16 elements into V12 to V15.
#define SPLIT_FLOAT32 \
	VUZP1 V1.B16, V0.B16, V4.B16  \
	VUZP1 V3.B16, V2.B16, V5.B16  \
	VUZP2 V1.B16, V0.B16, V6.B16  \
	VUZP2 V3.B16, V2.B16, V7.B16  \
	VUZP1 V5.B16, V4.B16, V12.B16 \
	VUZP1 V7.B16, V6.B16, V13.B16 \
	VUZP2 V5.B16, V4.B16, V14.B16 \
	VUZP2 V7.B16, V6.B16, V15.B16

#define SPLIT_ROUNDED \
	VUZP1 V5.B16, V4.B16, V12.B16 \
	VUZP2 V5.B16, V4.B16, V13.B16

#define SPLIT_FLOAT16 \
	ROUND_TO_FLOAT16 \
	SPLIT_ROUNDED

#define SPLIT_BFLOAT16 \
	ROUND_TO_BFLOAT16 \
	SPLIT_ROUNDED

#define MAKE_TABLE(split) \
	COPY_LEVELS \
	AFFINE      \
	RECORD_NANS \
	split

#define LOOK_UP_2_BYTES(codes) \
	codes                            \
	VTBL   V4.B16, [V12.B16], V0.B16 \
	VTBL   V4.B16, [V13.B16], V1.B16 \
	VST2.P [V0.B16, V1.B16], 32(R0)

#define LOOK_UP_4_BYTES(codes) \
	codes                            \
	VTBL   V4.B16, [V12.B16], V0.B16 \
	VTBL   V4.B16, [V13.B16], V1.B16 \
	VTBL   V4.B16, [V14.B16], V2.B16 \
	VTBL   V4.B16, [V15.B16], V3.B16 \
	VST4.P [V0.B16, V1.B16, V2.B16, V3.B16], 64(R0)

#define LOOK_UP(setup, split, step) \
	BEGIN                             \
	LOAD_LEVELS                       \
	setup                             \
	EACH_RUN(MAKE_TABLE(split), step) \
	END

// E2M1 codes that each have a scale of their own. Their levels have only the upper two bytes of a float32.
#define SCALE_EACH(store) \
	BEGIN                                       \
	LOAD_LEVELS                                 \
	WORD_SETUP                                  \
	COPY_LEVELS                                 \
	SPLIT_FLOAT32                               \
sixteen:                                        \
	WORD_CODES                                  \
	VTBL   V4.B16, [V14.B16], V6.B16            \
	VTBL   V4.B16, [V15.B16], V7.B16            \
	VZIP1  V7.B16, V6.B16, V4.B16               \
	VZIP2  V7.B16, V6.B16, V5.B16               \
	WIDEN_BFLOAT16                              \
	VLD1.P 64(R4), [V4.S4, V5.S4, V6.S4, V7.S4] \
	FMUL4(4, 0, 0)                              \
	FMUL4(5, 1, 1)                              \
	FMUL4(6, 2, 2)                              \
	FMUL4(7, 3, 3)                              \
	RECORD_NANS                                 \
	store                                       \
	SUBS   $16, R3                              \
	BGT    sixteen                              \
	END

TEXT ·scaleFloat8ToFloat32(SB), NOSPLIT, $0-153
	SCALE(FLOAT8_VALUES, STORE_FLOAT32)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleFloat8ToFloat16(SB), NOSPLIT, $0-153
	SCALE(FLOAT8_VALUES, STORE_FLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleFloat8ToBFloat16(SB), NOSPLIT, $0-153
	SCALE(FLOAT8_VALUES, STORE_BFLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleInt8ToFloat32(SB), NOSPLIT, $0-153
	SCALE(INT8_VALUES, STORE_FLOAT32)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleInt8ToFloat16(SB), NOSPLIT, $0-153
	SCALE(INT8_VALUES, STORE_FLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleInt8ToBFloat16(SB), NOSPLIT, $0-153
	SCALE(INT8_VALUES, STORE_BFLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleUint8ToFloat32(SB), NOSPLIT, $0-153
	SCALE(UINT8_VALUES, STORE_FLOAT32)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleUint8ToFloat16(SB), NOSPLIT, $0-153
	SCALE(UINT8_VALUES, STORE_FLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleUint8ToBFloat16(SB), NOSPLIT, $0-153
	SCALE(UINT8_VALUES, STORE_BFLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpPackedToFloat32(SB), NOSPLIT, $0-153
	LOOK_UP(PACKED_SETUP, SPLIT_FLOAT32, LOOK_UP_4_BYTES(PACKED_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpPackedToFloat16(SB), NOSPLIT, $0-153
	LOOK_UP(PACKED_SETUP, SPLIT_FLOAT16, LOOK_UP_2_BYTES(PACKED_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpPackedToBFloat16(SB), NOSPLIT, $0-153
	LOOK_UP(PACKED_SETUP, SPLIT_BFLOAT16, LOOK_UP_2_BYTES(PACKED_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpWordsToFloat32(SB), NOSPLIT, $0-153
	LOOK_UP(WORD_SETUP, SPLIT_FLOAT32, LOOK_UP_4_BYTES(WORD_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpWordsToFloat16(SB), NOSPLIT, $0-153
	LOOK_UP(WORD_SETUP, SPLIT_FLOAT16, LOOK_UP_2_BYTES(WORD_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·lookUpWordsToBFloat16(SB), NOSPLIT, $0-153
	LOOK_UP(WORD_SETUP, SPLIT_BFLOAT16, LOOK_UP_2_BYTES(WORD_CODES))
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleEachToFloat32(SB), NOSPLIT, $0-153
	SCALE_EACH(STORE_FLOAT32)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleEachToFloat16(SB), NOSPLIT, $0-153
	SCALE_EACH(STORE_FLOAT16)
	MOVB R9, ret+152(FP)
	RET

TEXT ·scaleEachToBFloat16(SB), NOSPLIT, $0-153
	SCALE_EACH(STORE_BFLOAT16)
	MOVB R9, ret+152(FP)
	RET
