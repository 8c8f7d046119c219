package quantize

import (
	"encoding/binary"
	"math"
)

const (
	signBit      = 1 << 31
	infinityBits = 0x7F800000
)

// A valueRange has the least and the greatest value of a group. A zero in it is positive.
type valueRange struct{ low, high float32 }

// peak returns the first of the group's values that has the greatest magnitude.
func (r valueRange) peak(group []float32) float32 {
	balance := r.high + r.low
	if balance != 0 {
		// The sign of the balance is random, so a mask selects faster than a branch.
		isLow := uint32(int32(math.Float32bits(balance)) >> 31)
		return math.Float32frombits(math.Float32bits(r.low)&isLow | math.Float32bits(r.high)&^isLow)
	}
	for _, value := range group {
		if value == r.high || value == r.low {
			return value
		}
	}
	return 0
}

// findRanges fills ranges with those of the groups of size values, a multiple of 16.
// It reports whether all values are finite; if not, the ranges mean nothing.
func findRanges(ranges []valueRange, values []float32, size int) bool {
	ranges = ranges[:len(values)/size]
	if useVectors {
		return vectorRanges(ranges, values, size) < infinityBits
	}
	for i := range ranges {
		group := values[i*size:][:size]
		low, high := group[0], group[0]
		for _, value := range group {
			if math.Float32bits(value)&^signBit >= infinityBits {
				return false
			}
			low = min(low, value)
			high = max(high, value)
		}
		ranges[i] = valueRange{low: low + 0, high: high + 0}
	}
	return true
}

// A codeMap takes a group's values to the scale of its codes: (value - offset) * factor.
type codeMap struct{ offset, factor float32 }

// A rounding makes a code of a mapped value: it adds the bias, clamps the sum, and truncates it.
type rounding struct {
	bias      float32
	biasSign  uint32 // signBit if the bias takes the value's sign, or else 0
	low, high float32
}

// clamp gives low for a NaN, as the processor's vector instructions do.
func clamp(value, low, high float32) float32 {
	if value > high {
		return high
	}
	if value > low {
		return value
	}
	return low
}

// encodeGroups gives each value a code of one byte. Each group of size values, a multiple of 16, has its own map.
func encodeGroups(codes []byte, values []float32, size int, maps []codeMap, r *rounding) {
	codes = codes[:len(values)]
	maps = maps[:len(values)/size]
	if useVectors {
		vectorEncodeGroups(codes, values, size, maps, r)
		return
	}
	bias := math.Float32bits(r.bias)
	for group, m := range maps {
		out := codes[group*size:][:size]
		for i, value := range values[group*size:][:size] {
			mapped := float32((value - m.offset) * m.factor)
			biased := mapped + math.Float32frombits(bias|math.Float32bits(mapped)&r.biasSign)
			out[i] = byte(int32(clamp(biased, r.low, r.high)))
		}
	}
}

// eachByte repeats a byte in all eight bytes of a word, by multiplication.
const eachByte = 0x0101010101010101

// word returns the eight codes from an offset on.
func word(codes []byte, offset int) uint64 { return binary.LittleEndian.Uint64(codes[offset:]) }

// packNibbles fills dst, a multiple of 8 bytes. Its low nibbles are those of the first len(dst) codes,
// and its high nibbles are the low ones of the next len(dst).
func packNibbles(dst, codes []byte) {
	const nibbles = 15 * eachByte
	for i := 0; i < len(dst); i += 8 {
		binary.LittleEndian.PutUint64(dst[i:], word(codes, i)&nibbles|word(codes, len(dst)+i)&nibbles<<4)
	}
}

// packHighBits fills 32 bytes with the width bits above the low nibble of each code. Each run of 32 codes takes
// the next field of the bytes, from the least significant on.
func packHighBits(dst, codes []byte, width int) {
	mask := uint64(1<<width-1) * eachByte
	for i := 0; i < 32; i += 8 {
		var packed uint64
		for field := range 8 / width {
			packed |= word(codes, 32*field+i) >> 4 & mask << (field * width)
		}
		binary.LittleEndian.PutUint64(dst[i:], packed)
	}
}
