package numeric

import "golang.org/x/sys/cpu"

const vectorElements = 8

func fromFloat16(dst []float32, src []byte) {
	if cpu.X86.HasAVX2 && cpu.X86.HasF16C {
		dst, src = wholeVectors(vectorFloat16, dst, src)
	}
	portableFloat16(dst, src)
}

func fromBFloat16(dst []float32, src []byte) {
	if cpu.X86.HasAVX2 {
		dst, src = wholeVectors(vectorBFloat16, dst, src)
	}
	portableBFloat16(dst, src)
}

// wholeVectors gives a kernel, which checks no bounds, the elements that fill vectors, and returns the others.
func wholeVectors(kernel func([]float32, []byte), dst []float32, src []byte) ([]float32, []byte) {
	whole := len(dst) - len(dst)%vectorElements
	rest := src[2*whole:]
	kernel(dst[:whole], src)
	return dst[whole:], rest
}

//go:noescape
func vectorFloat16(dst []float32, src []byte)

//go:noescape
func vectorBFloat16(dst []float32, src []byte)
