package numeric

import (
	"encoding/binary"

	"tensorfs/formats/tensor"
)

type number interface{ float32 | float64 | int64 }

var (
	integers32    = integers[float32]()
	integers64    = integers[float64]()
	integersExact = integers[int64]()
)

// integers converts each type straight to T: going through float64 would round twice.
func integers[T number]() map[tensor.DType]func([]T, []byte) {
	unsigned := func(code byte) T { return T(code) }
	return map[tensor.DType]func([]T, []byte){
		tensor.Bool:   byTable(8, func(code byte) T { return T(min(code, 1)) }),
		tensor.Int2:   byTable(2, func(code byte) T { return T(int8(code<<6) >> 6) }),
		tensor.Int4:   byTable(4, func(code byte) T { return T(int8(code<<4) >> 4) }),
		tensor.Int8:   byTable(8, func(code byte) T { return T(int8(code)) }),
		tensor.Uint2:  byTable(2, unsigned),
		tensor.Uint4:  byTable(4, unsigned),
		tensor.Uint8:  byTable(8, unsigned),
		tensor.Int16:  from16Bits[int16, T],
		tensor.Uint16: from16Bits[uint16, T],
		tensor.Int32:  from32Bits[int32, T],
		tensor.Uint32: from32Bits[uint32, T],
		tensor.Int64:  from64Bits[int64, T],
		tensor.Uint64: from64Bits[uint64, T],
	}
}

func from16Bits[S int16 | uint16, T number](dst []T, src []byte) {
	for i := range dst {
		dst[i] = T(S(binary.LittleEndian.Uint16(src[2*i : 2*i+2])))
	}
}

func from32Bits[S int32 | uint32, T number](dst []T, src []byte) {
	for i := range dst {
		dst[i] = T(S(binary.LittleEndian.Uint32(src[4*i : 4*i+4])))
	}
}

func from64Bits[S int64 | uint64, T number](dst []T, src []byte) {
	for i := range dst {
		dst[i] = T(S(binary.LittleEndian.Uint64(src[8*i : 8*i+8])))
	}
}
