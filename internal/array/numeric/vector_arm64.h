// Go's assembler lacks these NEON instructions. They take the numbers of vector registers, the destination last.
// The float ones work on four float32s. None fuses a multiplication with an addition.
#define ENCODE(opcode, m, n, d) WORD $((opcode) | (m)<<16 | (n)<<5 | (d))

#define FADD4(m, n, d) ENCODE(0x4e20d400, m, n, d)
#define FSUB4(m, n, d) ENCODE(0x4ea0d400, m, n, d) // d = n - m
#define FMUL4(m, n, d) ENCODE(0x6e20dc00, m, n, d)
#define FMAX4(m, n, d) ENCODE(0x4e20f400, m, n, d) // a NaN if either is one
#define FMAXV(n, d) ENCODE(0x6e30f800, 0, n, d) // the same across one vector
#define SCVTF4(n, d) ENCODE(0x4e21d800, 0, n, d) // from int32
#define FCVTL(n, d) ENCODE(0x0e217800, 0, n, d) // from the lower four float16s
#define FCVTL2(n, d) ENCODE(0x4e217800, 0, n, d) // from the upper four
#define FCVTN(n, d) ENCODE(0x0e216800, 0, n, d) // to the lower four float16s
#define FCVTN2(n, d) ENCODE(0x4e216800, 0, n, d) // to the upper four
#define ADDHN(m, n, d) ENCODE(0x0e604000, m, n, d) // the high halves of four 32-bit sums, to the lower four
#define ADDHN2(m, n, d) ENCODE(0x4e604000, m, n, d) // to the upper four
#define USHL4(m, n, d) ENCODE(0x6ea04400, m, n, d) // 32-bit integers to the left by m, or to the right by -m
#define USHL16(m, n, d) ENCODE(0x6e204400, m, n, d) // the same for bytes
#define SXTL8(n, d) ENCODE(0x0f08a400, 0, n, d) // extends the sign of the lower eight bytes
#define SXTL8_2(n, d) ENCODE(0x4f08a400, 0, n, d) // of the upper eight
#define SXTL4(n, d) ENCODE(0x0f10a400, 0, n, d) // extends the sign of the lower four 16-bit integers
#define SXTL4_2(n, d) ENCODE(0x4f10a400, 0, n, d) // of the upper four

// All kernels work on 16 elements at a time, and use the registers alike:
//
//	R0, R1      dst and src, which loads and stores advance
//	V0 to V3    the 16 elements, as float32
//	V4 to V7    scratch
//	V26 to V30  the constants below
//	V31         a NaN in some lane, once an element has been one

// SPLAT fills a vector with a 32-bit value. It overwrites R9.
#define SPLAT(value, v) \
	MOVW value, R9 \
	VDUP R9, v.S4

#define CONSTANTS \
	SPLAT($0x00010000, V26) /* the last bit of a bfloat16 */   \
	SPLAT($0x00007fff, V27) /* just under half of that */      \
	SPLAT($0x43800000, V28) /* 256 */                          \
	SPLAT($0xbf80bf80, V29) /* a float8's bits in a float16 */ \
	VMOVI $0x7f, V30.B16    /* a float8's magnitude */         \
	VMOVI $0, V31.B16

// APPLY applies an instruction to the 16 elements, with the vector m as its second operand.
#define APPLY(instruction, m) \
	instruction(m, 0, 0) \
	instruction(m, 1, 1) \
	instruction(m, 2, 2) \
	instruction(m, 3, 3)

#define RECORD_NANS \
	FMAX4(0, 1, 4) \
	FMAX4(2, 3, 5) \
	FMAX4(4, 5, 4) \
	FMAX4(4, 31, 31)

// TEST_NANS sets the overflow flag if a NaN has been recorded.
#define TEST_NANS \
	FMAXV(31, 4) \
	FCMPS F4, F4

#define LOAD_FLOAT32 VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]

#define WIDEN_FLOAT16 \
	FCVTL(4, 0)  \
	FCVTL2(4, 1) \
	FCVTL(5, 2)  \
	FCVTL2(5, 3)

#define LOAD_FLOAT16 \
	VLD1.P 32(R1), [V4.H8, V5.H8] \
	WIDEN_FLOAT16

#define WIDEN_BFLOAT16 \
	VMOVI  $0, V6.B16          \
	VZIP1  V4.H8, V6.H8, V0.H8 \
	VZIP2  V4.H8, V6.H8, V1.H8 \
	VZIP1  V5.H8, V6.H8, V2.H8 \
	VZIP2  V5.H8, V6.H8, V3.H8

#define LOAD_BFLOAT16 \
	VLD1.P 32(R1), [V4.H8, V5.H8] \
	WIDEN_BFLOAT16

// A code with a zero put before its exponent is the float16 of a 256th of its value.
// The NaN code is made all ones instead, which is a float16's NaN.
#define LOAD_FLOAT8 \
	VLD1.P 16(R1), [V6.B16]        \
	VAND   V30.B16, V6.B16, V7.B16 \
	VCMEQ  V30.B16, V7.B16, V7.B16 \
	SXTL8(6, 4)                    \
	SXTL8_2(6, 5)                  \
	VSHL   $7, V4.H8, V4.H8        \
	VSHL   $7, V5.H8, V5.H8        \
	VAND   V29.B16, V4.B16, V4.B16 \
	VAND   V29.B16, V5.B16, V5.B16 \
	SXTL8(7, 6)                    \
	SXTL8_2(7, 7)                  \
	VORR   V6.B16, V4.B16, V4.B16  \
	VORR   V7.B16, V5.B16, V5.B16  \
	WIDEN_FLOAT16                  \
	APPLY(FMUL4, 28)

#define WIDEN_INT16 \
	SXTL4(4, 0)   \
	SXTL4_2(4, 1) \
	SXTL4(5, 2)   \
	SXTL4_2(5, 3) \
	SCVTF4(0, 0)  \
	SCVTF4(1, 1)  \
	SCVTF4(2, 2)  \
	SCVTF4(3, 3)

#define LOAD_INT8 \
	VLD1.P 16(R1), [V6.B16] \
	SXTL8(6, 4)             \
	SXTL8_2(6, 5)           \
	WIDEN_INT16

#define LOAD_UINT8 \
	VLD1.P 16(R1), [V6.B16] \
	VUXTL  V6.B8, V4.H8     \
	VUXTL2 V6.B16, V5.H8    \
	WIDEN_INT16

// The two roundings leave their results in V4 and V5. They are to nearest even, and wrong for NaNs.
#define ROUND_TO_FLOAT16 \
	FCVTN(0, 4)  \
	FCVTN2(1, 4) \
	FCVTN(2, 5)  \
	FCVTN2(3, 5)

// ADD_LAST_BIT adds 1 to elements whose upper half is odd, so that a tie carries into it.
#define ADD_LAST_BIT(v) \
	VCMTST V26.S4, v.S4, V6.S4 \
	VSUB   V6.S4, v.S4, v.S4

#define ROUND_TO_BFLOAT16 \
	ADD_LAST_BIT(V0) \
	ADD_LAST_BIT(V1) \
	ADD_LAST_BIT(V2) \
	ADD_LAST_BIT(V3) \
	ADDHN(27, 0, 4)  \
	ADDHN2(27, 1, 4) \
	ADDHN(27, 2, 5)  \
	ADDHN2(27, 3, 5)

#define STORE_FLOAT32 VST1.P [V0.S4, V1.S4, V2.S4, V3.S4], 64(R0)

#define STORE_FLOAT16 \
	ROUND_TO_FLOAT16 \
	VST1.P [V4.H8, V5.H8], 32(R0)

#define STORE_BFLOAT16 \
	ROUND_TO_BFLOAT16 \
	VST1.P [V4.H8, V5.H8], 32(R0)
