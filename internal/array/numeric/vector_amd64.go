//go:build !noasm

package numeric

import "golang.org/x/sys/cpu"

func vectorKernels() kernelTable {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasF16C {
		return kernelTable{}
	}
	return kernelTable{
		fromFloat16:      vectorFloat16,
		fromBFloat16:     vectorBFloat16,
		fromFloat8E4M3FN: vectorFloat8E4M3FN,
		fromFloat8E8M0:   vectorFloat8E8M0,
		fromInt8:         vectorInt8,
		fromUint8:        vectorUint8,
		toFloat16:        vectorToFloat16,
		toBFloat16:       vectorToBFloat16,
		toFloat64:        vectorToFloat64,
		lookUp:           vectorLookUp,
		unpack:           vectorUnpack,
		field:            vectorField,
		transpose:        [...]transposeKernel{1: transpose8, 2: transpose16, 4: transpose32},
		scaleRuns:        vectorScaleRuns,
		scaleEach:        vectorScaleEach,
		scaleGathered:    vectorScaleGathered,
		divide:           vectorDivide,
		addPanel:         vectorAddPanel,
		fused:            fusedAVX2,
	}
}

var fusedAVX2 = fusedKernels{
	float8:        [...]runsKernel{scaleFloat8ToFloat32, scaleFloat8ToFloat16, lookUpFloat8ToBFloat16},
	int8:          [...]runsKernel{scaleInt8ToFloat32, scaleInt8ToFloat16, scaleInt8ToBFloat16},
	uint8:         [...]runsKernel{scaleUint8ToFloat32, scaleUint8ToFloat16, scaleUint8ToBFloat16},
	packedNibbles: [...]runsKernel{lookUpPackedToFloat32, lookUpPackedToFloat16, lookUpPackedToBFloat16},
	wordNibbles:   [...]runsKernel{lookUpWordsToFloat32, lookUpWordsToFloat16, lookUpWordsToBFloat16},
	wordE2M1Each:  [...]runsKernel{scaleEachToFloat32, scaleEachToFloat16, scaleEachToBFloat16},
	shortE2M1:     [...]runsKernel{Half: lookUpE2M1ToFloat16, Brain: lookUpE2M1ToBFloat16},
	wordRowsE2M1:  [...]wordRowsKernel{Brain: scaleWordRowsToBFloat16},
	gatheredUint4: [...]gatheredKernel{scaleGatheredToFloat32, scaleGatheredToFloat16, scaleGatheredToBFloat16},
	rowsUint4:     [...]gatheredKernel{Half: scaleRowsToFloat16, Brain: scaleRowsToBFloat16},
	addProduct: [...][precisions]productKernel{
		{addProductFloat32ToFloat32, addProductFloat32ToFloat16, addProductFloat32ToBFloat16},
		{addProductFloat16ToFloat32, addProductFloat16ToFloat16, addProductFloat16ToBFloat16},
		{addProductBFloat16ToFloat32, addProductBFloat16ToFloat16, addProductBFloat16ToBFloat16},
	},
}

//go:noescape
func vectorFloat16(dst []float32, src []byte) int

//go:noescape
func vectorBFloat16(dst []float32, src []byte) int

//go:noescape
func vectorFloat8E4M3FN(dst []float32, src []byte) int

//go:noescape
func vectorFloat8E8M0(dst []float32, src []byte) int

//go:noescape
func vectorInt8(dst []float32, src []byte) int

//go:noescape
func vectorUint8(dst []float32, src []byte) int

//go:noescape
func vectorToFloat64(dst []float64, src []float32) int

//go:noescape
func vectorLookUp(dst []float32, src []byte, planes *[4][16]byte) int

//go:noescape
func vectorToFloat16(dst []uint16, src []float32) int

//go:noescape
func vectorToBFloat16(dst []uint16, src []float32) int

//go:noescape
func vectorUnpack(dst, src []byte, bits uint, plan *unpackPlan) int

//go:noescape
func vectorField(dst []byte, src []uint32, shift, mask uint32) int

//go:noescape
func transpose32(dst, src *byte, dstStride, srcStride, rows, columns int)

//go:noescape
func vectorScaleRuns(codes []float32, scales *float32, zeros, biases operand, run, firstRun int64)

//go:noescape
func vectorScaleEach(codes []float32, scales *float32, zeros, biases operand)

//go:noescape
func vectorScaleGathered(codes []float32, groupOf *int32, groups *Group)

//go:noescape
func vectorDivide(dst []float32, divisor float32) int

//go:noescape
func vectorAddPanel(dst, left, panel *float32, rows, stride, rank int, scale float32)
