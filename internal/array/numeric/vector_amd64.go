package numeric

import "golang.org/x/sys/cpu"

// useVectors is cleared by tests, to run the portable code.
var useVectors = cpu.X86.HasAVX2 && cpu.X86.HasF16C

// These kernels check no bounds. Those that return a count have done that many elements,
// and leave the rest to portable code.

//go:noescape
func vectorFloat16(dst []float32, src []byte) int

//go:noescape
func vectorBFloat16(dst []float32, src []byte) int

//go:noescape
func vectorFloat8E4M3FN(dst []float32, src []byte) int

//go:noescape
func vectorInt8(dst []float32, src []byte) int

//go:noescape
func vectorUint8(dst []float32, src []byte) int

//go:noescape
func vectorToFloat64(dst []float64, src []float32) int

// vectorLookUp stops before a code above 15.
//
//go:noescape
func vectorLookUp(dst []float32, src []byte, planes *[4][16]byte) int

// vectorToFloat16 stops before a NaN.
//
//go:noescape
func vectorToFloat16(dst []uint16, src []float32) int

// vectorToBFloat16 stops before a NaN.
//
//go:noescape
func vectorToBFloat16(dst []uint16, src []float32) int

// vectorUnpack keeps within src.
//
//go:noescape
func vectorUnpack(dst, src []byte, bits uint, plan *unpackPlan) int

//go:noescape
func vectorField(dst []byte, src []uint32, shift, mask uint32) int

// vectorTranspose moves elements of 4 bytes. rows and columns are multiples of 8 above 0.
//
//go:noescape
func vectorTranspose(dst, src *byte, dstStride, srcStride, rows, columns int)

// The scaling kernels do all elements, so that which of two NaNs wins does not depend on where a read starts.

//go:noescape
func vectorScaleRuns(codes []float32, scales *float32, zeros, biases operand, run, firstRun int64)

//go:noescape
func vectorScaleEach(codes []float32, scales *float32, zeros, biases operand)

//go:noescape
func vectorScaleGathered(codes []float32, groupOf *int32, groups *Group)

// vectorAddPanel does panelWidth columns of rows that lie stride elements apart. rows and rank are above 0.
//
//go:noescape
func vectorAddPanel(dst, left, panel *float32, rows, stride, rank int, scale float32)
