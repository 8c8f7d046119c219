//go:build !noasm

#include "textflag.h"

// Throughout: DI is dst, SI is src, CX counts the elements left, and R8 is the table of halves.

// SPLAT fills a vector, named as X and as Y, with a 32-bit constant.
#define SPLAT(value, x, y) \
	MOVL         $value, AX \
	VMOVD        AX, x      \
	VPBROADCASTD x, y

// HALF fills a vector with the float16 at an offset of src.
#define HALF(offset, y) \
	MOVWLZX      offset(SI), AX \
	VBROADCASTSS (R8)(AX*4), y

// SCALE stores eight integers times scale.
#define SCALE(y, scale, to) \
	VCVTDQ2PS y, y        \
	VMULPS    scale, y, y \
	VMOVUPS   y, to

// SCALE_BYTES stores eight signed bytes times scale.
#define SCALE_BYTES(from, scale, to) \
	VPMOVSXBD from, Y0 \
	SCALE(Y0, scale, to)

// NIBBLES splits eight bytes into Y0 (low) and Y1 (high). Y14 holds 15s.
#define NIBBLES(from) \
	VPMOVZXBD from, Y0    \
	VPSRLD    $4, Y0, Y1  \
	VPAND     Y14, Y0, Y0

// PREFETCH asks for the 128 bytes of dst that will be written a little later, as another core may have them.
#define PREFETCH(offset) \
	PREFETCHT0 2048+offset(DI) \
	PREFETCHT0 2112+offset(DI)

// func avx2Q8_0(dst []float32, src []byte)
TEXT ·avx2Q8_0(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	LEAQ ·halves(SB), R8

block:
	HALF(0, Y2)
	SCALE_BYTES(2(SI), Y2, 0(DI))
	SCALE_BYTES(10(SI), Y2, 32(DI))
	SCALE_BYTES(18(SI), Y2, 64(DI))
	SCALE_BYTES(26(SI), Y2, 96(DI))
	PREFETCH(0)
	ADDQ $34, SI
	ADDQ $128, DI
	SUBQ $32, CX
	JG   block
	VZEROUPPER
	RET

#define Q4_0(from, low, high) \
	NIBBLES(from)      \
	VPSUBD Y13, Y0, Y0 \
	VPSUBD Y13, Y1, Y1 \
	SCALE(Y0, Y2, low) \
	SCALE(Y1, Y2, high)

// func avx2Q4_0(dst []float32, src []byte)
TEXT ·avx2Q4_0(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	LEAQ ·halves(SB), R8
	SPLAT(15, X14, Y14)
	SPLAT(8, X13, Y13)

block:
	HALF(0, Y2)
	Q4_0(2(SI), 0(DI), 64(DI))
	Q4_0(10(SI), 32(DI), 96(DI))
	PREFETCH(0)
	ADDQ $18, SI
	ADDQ $128, DI
	SUBQ $32, CX
	JG   block
	VZEROUPPER
	RET

// SIX_BITS stores eight factors times the float16 at an offset of src. The first four are the low six bits
// of the bytes of packed; the others are its top two bits above the low nibbles of BX.
#define SIX_BITS(packed, offset, to) \
	MOVL      packed, AX      \
	MOVL      AX, DX          \
	ANDL      $0x3f3f3f3f, AX \
	SHRL      $2, DX          \
	ANDL      $0x30303030, DX \
	ANDL      $0x0f0f0f0f, BX \
	ORL       BX, DX          \
	SHLQ      $32, DX         \
	ORQ       DX, AX          \
	VMOVQ     AX, X0          \
	VPMOVZXBD X0, Y0          \
	HALF(offset, Y2)          \
	SCALE(Y0, Y2, to)

#define SCALE_LESS_MIN(y, scale, minimum, to) \
	VCVTDQ2PS y, y          \
	VMULPS    scale, y, y   \
	VSUBPS    minimum, y, y \
	VMOVUPS   y, to

#define Q4_K(from, low, high) \
	NIBBLES(from)                   \
	SCALE_LESS_MIN(Y0, Y2, Y3, low) \
	SCALE_LESS_MIN(Y1, Y4, Y5, high)

// func avx2Q4K(dst []float32, src []byte)
// The frame holds a block's eight scales, then its eight minimums.
TEXT ·avx2Q4K(SB), NOSPLIT, $64-48
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	LEAQ ·halves(SB), R8
	SPLAT(15, X14, Y14)

block:
	MOVL 12(SI), BX
	SIX_BITS(4(SI), 0, 0(SP))
	MOVL 12(SI), BX
	SHRL $4, BX
	SIX_BITS(8(SI), 2, 32(SP))
	ADDQ $16, SI
	XORL BX, BX

pair:
	VBROADCASTSS 0(SP)(BX*8), Y2
	VBROADCASTSS 32(SP)(BX*8), Y3
	VBROADCASTSS 4(SP)(BX*8), Y4
	VBROADCASTSS 36(SP)(BX*8), Y5
	Q4_K(0(SI), 0(DI), 128(DI))
	Q4_K(8(SI), 32(DI), 160(DI))
	Q4_K(16(SI), 64(DI), 192(DI))
	Q4_K(24(SI), 96(DI), 224(DI))
	PREFETCH(0)
	PREFETCH(128)
	ADDQ         $32, SI
	ADDQ         $256, DI
	INCL         BX
	CMPL         BX, $4
	JL           pair

	SUBQ $256, CX
	JG   block
	VZEROUPPER
	RET

// JOIN stores 32 signed bytes from the low nibbles of low and bits 4 and 5 of high.
#define JOIN(low, high, to) \
	VPAND   Y14, low, Y0  \
	VPAND   Y13, high, Y1 \
	VPOR    Y1, Y0, Y0    \
	VPSUBB  Y12, Y0, Y0   \
	VMOVDQU Y0, to

// Q6_K unpacks half a block into the frame.
#define Q6_K(lows, highs, to) \
	VMOVDQU lows(SI), Y3      \
	VMOVDQU (lows+32)(SI), Y4 \
	VMOVDQU highs(SI), Y5     \
	VPSLLW  $4, Y5, Y6        \
	JOIN(Y3, Y6, to(SP))      \
	VPSLLW  $2, Y5, Y6        \
	JOIN(Y4, Y6, (to+32)(SP)) \
	VPSRLW  $4, Y3, Y3        \
	JOIN(Y3, Y5, (to+64)(SP)) \
	VPSRLW  $4, Y4, Y4        \
	VPSRLW  $2, Y5, Y6        \
	JOIN(Y4, Y6, (to+96)(SP))

// func avx2Q6K(dst []float32, src []byte)
// The frame holds a block's 256 integers, then its 16 scales.
TEXT ·avx2Q6K(SB), NOSPLIT, $320-48
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ src_base+24(FP), SI
	LEAQ ·halves(SB), R8
	SPLAT(0x0f0f0f0f, X14, Y14)
	SPLAT(0x30303030, X13, Y13)
	SPLAT(0x20202020, X12, Y12)

block:
	HALF(208, Y2)
	SCALE_BYTES(192(SI), Y2, 256(SP))
	SCALE_BYTES(200(SI), Y2, 288(SP))
	Q6_K(0, 128, 0)
	Q6_K(64, 160, 128)
	XORL BX, BX

group:
	VBROADCASTSS 256(SP)(BX*1), Y2
	SCALE_BYTES(0(SP)(BX*4), Y2, 0(DI))
	SCALE_BYTES(8(SP)(BX*4), Y2, 32(DI))
	PREFETCHT0   2048(DI)
	ADDQ         $64, DI
	ADDL         $4, BX
	CMPL         BX, $64
	JL           group

	ADDQ $210, SI
	SUBQ $256, CX
	JG   block
	VZEROUPPER
	RET
