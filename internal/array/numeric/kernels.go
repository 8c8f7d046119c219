package numeric

//go:generate go run -C gen . -pkg numeric -out ../fused_amd64.s -stubs ../fused_amd64.go

// vector has the kernels that this processor can run. Tests clear it, to run the portable code.
var vector = vectorKernels()

// A kernelTable lists vector kernels. Any of them may be nil, and portable code then does its work.
//
// Kernels check no bounds. Those that return a count have done that many elements, and leave the rest to portable code.
type kernelTable struct {
	fromFloat16, fromBFloat16, fromFloat8E4M3FN, fromFloat8E8M0, fromInt8, fromUint8 widenKernel
	toFloat16, toBFloat16                                                            narrowKernel

	toFloat64 func(dst []float64, src []float32) int
	// lookUp stops before a code above 15.
	lookUp func(dst []float32, src []byte, planes *[4][16]byte) int
	// unpack reads nothing past the end of src.
	unpack func(dst, src []byte, bits uint, plan *unpackPlan) int
	field  func(dst []byte, src []uint32, shift, mask uint32) int
	// transpose is indexed by the size of an element.
	transpose [5]transposeKernel

	// The scaling kernels do all elements, so that which of two NaNs wins does not depend on where a read starts.
	scaleRuns     func(codes []float32, scales *float32, zeros, biases operand, run, firstRun int64)
	scaleEach     func(codes []float32, scales *float32, zeros, biases operand)
	scaleGathered func(codes []float32, groupOf *int32, groups *Group)

	divide func(dst []float32, divisor float32) int

	// addPanel does panelWidth columns of rows that lie stride elements apart. rows and rank are above 0.
	addPanel func(dst, left, panel *float32, rows, stride, rank int, scale float32)

	fused fusedKernels
}

// A transposeKernel takes rows and columns that are multiples of 8, above 0.
type transposeKernel func(dst, src *byte, dstStride, srcStride, rows, columns int)

type widenKernel func(dst []float32, src []byte) int

// A narrowKernel stops before a NaN.
type narrowKernel func(dst []uint16, src []float32) int

// fusedKernels widen, compute and round in one pass. Each array is indexed by the precision of the result.
//
// They do a multiple of fusedStep elements, above 0. They return false if they meet a NaN or a scale beyond their
// range. The caller then computes the same elements again in separate passes, which alone decide the bits of NaNs.
type fusedKernels struct {
	// float8 takes neither zero points nor biases, and only int8 takes a factor.
	float8, int8, uint8 [precisions]runsKernel
	// These look up 4-bit codes: two in each byte, or one in each 32-bit word.
	packedNibbles, wordNibbles [precisions]runsKernel
	// wordE2M1Each is for runs of one code. It takes neither zero points nor biases.
	wordE2M1Each [precisions]runsKernel
	// shortE2M1 is for an even number of runs of 16 packed codes. It takes neither zero points nor biases.
	shortE2M1 [precisions]runsKernel
	// wordRowsE2M1 takes only scales that are powers of two.
	wordRowsE2M1 [precisions]wordRowsKernel
	// gatheredUint4 takes no biases.
	gatheredUint4 [precisions]gatheredKernel
	// rowsUint4 does GroupRows rows of len(groupOf) codes each. groups has the memory of a slice of [RowGroup].
	rowsUint4 [precisions]gatheredKernel
	// addProduct is indexed first by the precision of src.
	addProduct [precisions][precisions]productKernel
}

const fusedStep = 16

// A runsKernel dequantises one run of codes for each scale. levels and shift are those of a [CodeFormat].
type runsKernel func(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

// A gatheredKernel dequantises one code for each element of groupOf. groups has the memory of a slice of [Group].
type gatheredKernel func(dst, src []byte, groupOf []int32, groups []float32) bool

// A wordRowsKernel dequantises all codes of one 32-bit word for each scale. Nibble i goes to row i of dst.
type wordRowsKernel func(dst, src []byte, scales []float32) bool

// A productKernel does a multiple of panelWidth columns of a multiple of TileRows rows,
// which lie stride elements apart.
type productKernel func(dst, src []byte, left, panels []float32, rows, columns, stride, rank int, scale float32) bool
