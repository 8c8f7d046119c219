package numeric

import (
	"encoding/binary"

	"tensorfs/formats/tensor"
)

// exponentBits has, for each IEEE float type, the exponent bits of the elements in eight bytes.
var exponentBits = map[tensor.DType]uint64{
	tensor.Float16:  0x7C00_7C00_7C00_7C00,
	tensor.BFloat16: 0x7F80_7F80_7F80_7F80,
	tensor.Float32:  0x7F80_0000_7F80_0000,
	tensor.Float64:  0x7FF0_0000_0000_0000,
}

// HasNonFinite returns a function that reports whether whole elements of a type hold a NaN or an infinity.
// It returns nil unless the type is a real float of 16 bits or more.
func HasNonFinite(dtype tensor.DType) func(data []byte) bool {
	exponents, isFloat := exponentBits[dtype]
	if !isFloat {
		return nil
	}
	// Only a NaN or an infinity has all its exponent bits set, so that adding one carries into the sign bit.
	ones := exponents &^ (exponents << 1)
	signs := exponents + ones
	return func(data []byte) bool {
		var sums uint64
		for ; len(data) >= 8; data = data[8:] {
			sums |= binary.LittleEndian.Uint64(data)&exponents + ones
		}
		var tail [8]byte
		copy(tail[:], data)
		sums |= binary.LittleEndian.Uint64(tail[:])&exponents + ones
		return sums&signs != 0
	}
}
