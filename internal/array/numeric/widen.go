package numeric

import "tensorfs/formats/tensor"

// vectored has the converters to float32 that use vector code where the processor has it.
var vectored = map[tensor.DType]func([]float32, []byte){
	tensor.Float16:       widener(2, &vector.fromFloat16, portableFloat16),
	tensor.BFloat16:      widener(2, &vector.fromBFloat16, portableBFloat16),
	tensor.Float8E4M3FN:  widener(1, &vector.fromFloat8E4M3FN, minifloats[tensor.Float8E4M3FN]),
	tensor.Float8E8M0FNU: widener(1, &vector.fromFloat8E8M0, minifloats[tensor.Float8E8M0FNU]),
	tensor.Int8:          widener(1, &vector.fromInt8, integers32[tensor.Int8]),
	tensor.Uint8:         widener(1, &vector.fromUint8, integers32[tensor.Uint8]),
	tensor.Float4E2M1FN:  packedWidener(4, minifloats[tensor.Float4E2M1FN]),
	tensor.Int4:          packedWidener(4, integers32[tensor.Int4]),
	tensor.Uint4:         packedWidener(4, integers32[tensor.Uint4]),
	tensor.Int2:          packedWidener(2, integers32[tensor.Int2]),
	tensor.Uint2:         packedWidener(2, integers32[tensor.Uint2]),
}

func widener(width int, kernel *widenKernel, portable func([]float32, []byte)) func([]float32, []byte) {
	return func(dst []float32, src []byte) {
		src = src[:width*len(dst)]
		if *kernel != nil {
			done := (*kernel)(dst, src)
			dst, src = dst[done:], src[width*done:]
		}
		portable(dst, src)
	}
}

// packedWidener is for a type of at most 4 bits.
func packedWidener(bits int, portable func([]float32, []byte)) func([]float32, []byte) {
	entries := make([]float32, 16)
	for code := range entries {
		portable(entries[code:code+1], []byte{byte(code)})
	}
	book := NewCodebook(entries)
	return func(dst []float32, src []byte) {
		if vector.unpack != nil && vector.lookUp != nil {
			codes := codeBatches.Get().(*[batchElements + 2]byte)
			defer codeBatches.Put(codes)
			for len(dst) >= 32 {
				n := min(len(dst)&^31, batchElements)
				Unpack(codes[:n], src, uint(bits), 0)
				book.LookUp(dst[:n], codes[:n])
				dst, src = dst[n:], src[n*bits/8:]
			}
		}
		portable(dst, src)
	}
}
