//go:build !noasm

package numeric

// vectorKernels checks for no feature, since every arm64 processor that Go runs on has NEON.
func vectorKernels() kernelTable {
	return kernelTable{
		fromFloat16:      vectorFloat16,
		fromBFloat16:     vectorBFloat16,
		fromFloat8E4M3FN: vectorFloat8E4M3FN,
		fromInt8:         vectorInt8,
		fromUint8:        vectorUint8,
		toFloat16:        vectorToFloat16,
		toBFloat16:       vectorToBFloat16,
		fused:            fusedNEON,
	}
}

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
func vectorToFloat16(dst []uint16, src []float32) int

//go:noescape
func vectorToBFloat16(dst []uint16, src []float32) int
