// SPLAT fills a vector, given as its X and Y register, with a 32-bit value. It overwrites AX.
#define SPLAT(value, x, y) \
	MOVL         value, AX \
	VMOVD        AX, x     \
	VPBROADCASTD x, y

// FOR_EACH starts a loop over whole steps of dst. Its body has dst in DI, src in SI and the element's index in AX.
#define FOR_EACH(step) \
	MOVQ dst_base+0(FP), DI  \
	MOVQ dst_len+8(FP), CX   \
	MOVQ src_base+24(FP), SI \
	ANDQ $-step, CX          \
	XORL AX, AX              \
	JMP  check               \
loop:

// REPEAT ends that loop, which a jump to done leaves early. AX is then the number of elements done.
#define REPEAT(step) \
	ADDQ $step, AX \
check:             \
	CMPQ AX, CX    \
	JLT  loop      \
done:              \
	VZEROUPPER
