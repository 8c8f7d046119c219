package numeric

import "tensorfs/formats/tensor"

// vectored has the converters to float32 that use vector code where the processor has it.
var vectored = map[tensor.DType]func([]float32, []byte){
	tensor.Float16:      widener(2, vectorFloat16, portableFloat16),
	tensor.BFloat16:     widener(2, vectorBFloat16, portableBFloat16),
	tensor.Float8E4M3FN: widener(1, vectorFloat8E4M3FN, minifloats[tensor.Float8E4M3FN]),
	tensor.Int8:         widener(1, vectorInt8, integers32[tensor.Int8]),
	tensor.Uint8:        widener(1, vectorUint8, integers32[tensor.Uint8]),
	tensor.Float4E2M1FN: packedWidener(4, minifloats[tensor.Float4E2M1FN]),
	tensor.Int4:         packedWidener(4, integers32[tensor.Int4]),
	tensor.Uint4:        packedWidener(4, integers32[tensor.Uint4]),
	tensor.Int2:         packedWidener(2, integers32[tensor.Int2]),
	tensor.Uint2:        packedWidener(2, integers32[tensor.Uint2]),
}

func widener(width int, vector func([]float32, []byte) int, portable func([]float32, []byte)) func([]float32, []byte) {
	return func(dst []float32, src []byte) {
		src = src[:width*len(dst)]
		if useVectors {
			done := vector(dst, src)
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
		if useVectors {
			var codes [batchElements]byte
			for len(dst) >= 32 {
				n := min(len(dst)&^31, len(codes))
				Unpack(codes[:n], src, uint(bits), 0)
				book.LookUp(dst[:n], codes[:n])
				dst, src = dst[n:], src[n*bits/8:]
			}
		}
		portable(dst, src)
	}
}
