//go:build !noasm

package ggml

import (
	"golang.org/x/sys/cpu"

	"tensorfs/formats/tensor"
)

// vectorKernels returns the kernels that this processor can run. They fill all of dst and check no bounds.
func vectorKernels() map[tensor.DType]kernel {
	if !cpu.X86.HasAVX2 {
		return nil
	}
	return map[tensor.DType]kernel{"q4_0": avx2Q4_0, "q8_0": avx2Q8_0, "q4_k": avx2Q4K, "q6_k": avx2Q6K}
}

//go:noescape
func avx2Q4_0(dst []float32, src []byte)

//go:noescape
func avx2Q8_0(dst []float32, src []byte)

//go:noescape
func avx2Q4K(dst []float32, src []byte)

//go:noescape
func avx2Q6K(dst []float32, src []byte)
