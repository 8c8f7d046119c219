package quantize

import "math"

const (
	maxE4M3 = 448
	// minNormalBits are the float32 bits of 2^-6, the least normal float8_e4m3fn. Smaller ones are spaced as it is.
	minNormalBits = (127 - 6) << 23
	// droppedBits is how many more fraction bits a float32 has.
	droppedBits = 23 - 3
	// vectorRun is the number of values that the vector kernels take at a time.
	vectorRun = 32
)

// greatestMagnitudeBits returns the bits of the greatest magnitude, where a NaN is greater than an infinity.
func greatestMagnitudeBits(values []float32) (bits uint32) {
	if whole := len(values) &^ (vectorRun - 1); useVectors && whole > 0 {
		bits = vectorGreatestMagnitude(values[:whole])
		values = values[whole:]
	}
	for _, value := range values {
		bits = max(bits, math.Float32bits(value)&^signBit)
	}
	return bits
}

// encodeFP8 gives each value, times the factor, the nearest float8_e4m3fn, ties to even.
// No product may exceed maxE4M3 by more than a rounding error.
func encodeFP8(codes []byte, values []float32, factor float32) {
	codes = codes[:len(values)]
	if whole := len(values) &^ (vectorRun - 1); useVectors && whole > 0 {
		vectorEncodeFP8(codes, values[:whole], factor)
		codes, values = codes[whole:], values[whole:]
	}
	for i, value := range values {
		bits := math.Float32bits(value * factor)
		magnitude := bits &^ signBit
		exponent := max(magnitude&infinityBits, minNormalBits)
		// The last bit of this power of two is worth one step of the codes, so the addition does the rounding.
		shift := exponent + droppedBits<<23
		steps := math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(shift)) - shift
		codes[i] = byte(steps + (exponent-minNormalBits)>>droppedBits | bits&signBit>>24)
	}
}
