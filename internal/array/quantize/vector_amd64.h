// BROADCAST fills the vector y, whose lower half is x, with 32 constant bits. It uses AX.
#define BROADCAST(bits, x, y) \
	MOVL         $bits, AX \
	VMOVD        AX, x     \
	VPBROADCASTD x, y

// CLAMP is the Go function clamp.
#define CLAMP(low, high, value) \
	VMAXPS low, value, value \
	VMINPS high, value, value

// REDUCE leaves in the first lane of x what op makes of all lanes of y, whose lower half is x.
#define REDUCE(op, y, x, scratch) \
	VEXTRACTF128 $1, y, scratch    \
	op           scratch, x, x     \
	VPSHUFD      $0x4E, x, scratch \
	op           scratch, x, x     \
	VPSHUFD      $0xB1, x, scratch \
	op           scratch, x, x
