//go:build !noasm

#include "textflag.h"
#include "vector_arm64.h"

// The processor gives NaNs other bits than numpy does, so most casts leave them to the portable code.
#define STOP_AT_NAN \
	RECORD_NANS \
	TEST_NANS   \
	BVS done

#define KEEP_NANS

// CAST is the body of a kernel. It leaves the number of elements that it has done in R3.
#define CAST(load, nans, store) \
	MOVD dst_base+0(FP), R0  \
	MOVD dst_len+8(FP), R2   \
	MOVD src_base+24(FP), R1 \
	AND  $-16, R2            \
	MOVD $0, R3              \
	CONSTANTS                \
	CBZ  R2, done            \
sixteen:                     \
	load                     \
	nans                     \
	store                    \
	ADD  $16, R3             \
	CMP  R2, R3              \
	BLT  sixteen             \
done:

// func vectorFloat16(dst []float32, src []byte) int
TEXT ·vectorFloat16(SB), NOSPLIT, $0-56
	CAST(LOAD_FLOAT16, STOP_AT_NAN, STORE_FLOAT32)
	MOVD R3, ret+48(FP)
	RET

// func vectorBFloat16(dst []float32, src []byte) int
TEXT ·vectorBFloat16(SB), NOSPLIT, $0-56
	CAST(LOAD_BFLOAT16, KEEP_NANS, STORE_FLOAT32)
	MOVD R3, ret+48(FP)
	RET

// func vectorFloat8E4M3FN(dst []float32, src []byte) int
TEXT ·vectorFloat8E4M3FN(SB), NOSPLIT, $0-56
	CAST(LOAD_FLOAT8, STOP_AT_NAN, STORE_FLOAT32)
	MOVD R3, ret+48(FP)
	RET

// func vectorInt8(dst []float32, src []byte) int
TEXT ·vectorInt8(SB), NOSPLIT, $0-56
	CAST(LOAD_INT8, KEEP_NANS, STORE_FLOAT32)
	MOVD R3, ret+48(FP)
	RET

// func vectorUint8(dst []float32, src []byte) int
TEXT ·vectorUint8(SB), NOSPLIT, $0-56
	CAST(LOAD_UINT8, KEEP_NANS, STORE_FLOAT32)
	MOVD R3, ret+48(FP)
	RET

// func vectorToFloat16(dst []uint16, src []float32) int
TEXT ·vectorToFloat16(SB), NOSPLIT, $0-56
	CAST(LOAD_FLOAT32, STOP_AT_NAN, STORE_FLOAT16)
	MOVD R3, ret+48(FP)
	RET

// func vectorToBFloat16(dst []uint16, src []float32) int
TEXT ·vectorToBFloat16(SB), NOSPLIT, $0-56
	CAST(LOAD_FLOAT32, STOP_AT_NAN, STORE_BFLOAT16)
	MOVD R3, ret+48(FP)
	RET
