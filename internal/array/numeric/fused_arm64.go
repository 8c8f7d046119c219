//go:build !noasm

package numeric

var fusedNEON = fusedKernels{
	float8:        [...]runsKernel{scaleFloat8ToFloat32, scaleFloat8ToFloat16, scaleFloat8ToBFloat16},
	int8:          [...]runsKernel{scaleInt8ToFloat32, scaleInt8ToFloat16, scaleInt8ToBFloat16},
	uint8:         [...]runsKernel{scaleUint8ToFloat32, scaleUint8ToFloat16, scaleUint8ToBFloat16},
	packedNibbles: [...]runsKernel{lookUpPackedToFloat32, lookUpPackedToFloat16, lookUpPackedToBFloat16},
	wordNibbles:   [...]runsKernel{lookUpWordsToFloat32, lookUpWordsToFloat16, lookUpWordsToBFloat16},
	wordE2M1Each:  [...]runsKernel{scaleEachToFloat32, scaleEachToFloat16, scaleEachToBFloat16},
}

//go:noescape
func scaleFloat8ToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleFloat8ToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleFloat8ToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleInt8ToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleInt8ToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleInt8ToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleUint8ToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleUint8ToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleUint8ToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpPackedToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpPackedToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpPackedToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpWordsToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpWordsToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func lookUpWordsToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleEachToFloat32(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleEachToFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool

//go:noescape
func scaleEachToBFloat16(
	dst, src []byte, run int, scales, zeros, biases []float32, levels *[16]float32, shift int, factor float32,
) bool
