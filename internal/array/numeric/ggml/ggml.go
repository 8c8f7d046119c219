// Package ggml turns GGUF's block types into float32, bit for bit as the gguf Python package does.
// The types that it lacks (q1_0, q2_0, q8_1, q8_k) follow ggml's definitions.
// A NaN is a NaN in both, but the processor chooses its bits.
//
// A product that feeds a sum is converted explicitly, which forbids Go to fuse the two.
package ggml

import (
	"sync"

	"tensorfs/formats/tensor"
)

// A kernel fills dst from src.
type kernel = func(dst []float32, src []byte)

// blockKernels each fill one block.
var blockKernels = map[tensor.DType]kernel{
	"q1_0": q1_0, "q2_0": q2_0, "q4_0": q4_0, "q4_1": q4_1, "q5_0": q5_0, "q5_1": q5_1, "q8_0": q8_0, "q8_1": q8_1,
	"q2_k": q2K, "q3_k": q3K, "q4_k": q4K, "q5_k": q5K, "q6_k": q6K, "q8_k": q8K,
	"iq1_s": iq1S, "iq1_m": iq1M, "iq2_xxs": iq2XXS, "iq2_xs": iq2XS, "iq2_s": iq2S,
	"iq3_xxs": iq3XXS, "iq3_s": iq3S, "iq4_nl": iq4NL, "iq4_xs": iq4XS,
	"tq1_0": tq1_0, "tq2_0": tq2_0, "mxfp4": mxfp4, "nvfp4": nvfp4,
}

var dequantizers = sync.OnceValue(func() map[tensor.DType]kernel {
	fillTables()
	all := make(map[tensor.DType]kernel, len(blockKernels))
	for dtype := range blockKernels {
		all[dtype] = portable(dtype)
	}
	for dtype, run := range vectorKernels() {
		all[dtype] = checked(dtype, run)
	}
	return all
})

// Dequantizer returns the function that fills dst, a whole number of blocks, from the start of src,
// or nil if dtype is no GGUF block type. The function takes any alignment and is safe for concurrent use.
// It panics if src holds fewer blocks than dst.
func Dequantizer(dtype tensor.DType) func(dst []float32, src []byte) {
	if blockKernels[dtype] == nil {
		return nil
	}
	return dequantizers()[dtype]
}

func blockSize(dtype tensor.DType) (elements, bytes int) {
	block, _ := dtype.Block()
	return int(block.Elements), int(block.Bytes)
}

func portable(dtype tensor.DType) kernel {
	elements, bytes := blockSize(dtype)
	fill := blockKernels[dtype]
	return checked(dtype, func(dst []float32, src []byte) {
		for ; len(dst) > 0; dst, src = dst[elements:], src[bytes:] {
			fill(dst, src)
		}
	})
}

// checked lets run rely on at least one block, and on as many in src as in dst.
func checked(dtype tensor.DType, run kernel) kernel {
	elements, bytes := blockSize(dtype)
	return func(dst []float32, src []byte) {
		if len(dst)%elements != 0 || len(src) < len(dst)/elements*bytes {
			panic("ggml: the buffers do not hold whole blocks of " + dtype.String())
		}
		if len(dst) > 0 {
			run(dst, src)
		}
	}
}
