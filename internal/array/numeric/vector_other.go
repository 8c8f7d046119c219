//go:build !amd64

package numeric

// useVectors keeps the stand-ins below from being called.
var useVectors = false

var (
	vectorFloat16, vectorBFloat16, vectorFloat8E4M3FN, vectorInt8, vectorUint8 func(dst []float32, src []byte) int
	vectorToFloat16, vectorToBFloat16                                          func(dst []uint16, src []float32) int

	vectorToFloat64     func(dst []float64, src []float32) int
	vectorLookUp        func(dst []float32, src []byte, planes *[4][16]byte) int
	vectorUnpack        func(dst, src []byte, bits uint, plan *unpackPlan) int
	vectorField         func(dst []byte, src []uint32, shift, mask uint32) int
	vectorTranspose     func(dst, src *byte, dstStride, srcStride, rows, columns int)
	vectorScaleRuns     func(codes []float32, scales *float32, zeros, biases operand, run, firstRun int64)
	vectorScaleEach     func(codes []float32, scales *float32, zeros, biases operand)
	vectorScaleGathered func(codes []float32, groupOf *int32, groups *Group)
	vectorAddPanel      func(dst, left, panel *float32, rows, stride, rank int, scale float32)
)
