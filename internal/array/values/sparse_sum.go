package values

import (
	"math"

	"tensorfs/formats/tensor"
)

type number interface{ int64 | float64 }

// arithmetic adds up the values of one cell as PyTorch does: from zero, in
// stored order and in their own type. A stored -0.0 therefore reads as 0.0.
type arithmetic[T number] struct {
	add      func(sum, value T) T
	toBits   func(T) uint64
	fromBits func(uint64) T
}

// integerBits has the width of each type whose sums wrap, negative if it is signed.
var integerBits = map[tensor.DType]int{
	tensor.Int2: -2, tensor.Int4: -4, tensor.Int8: -8, tensor.Int16: -16, tensor.Int32: -32, tensor.Int64: -64,
	tensor.Uint2: 2, tensor.Uint4: 4, tensor.Uint8: 8, tensor.Uint16: 16, tensor.Uint32: 32, tensor.Uint64: 64,
}

// integerSums wrap around at a width from integerBits.
func integerSums(bits int) arithmetic[int64] {
	add := func(sum, value int64) int64 { return int64(uint64(sum+value) << (64 - bits) >> (64 - bits)) }
	if bits < 0 {
		add = func(sum, value int64) int64 { return (sum + value) << (64 + bits) >> (64 + bits) }
	}
	return arithmetic[int64]{
		add:      add,
		toBits:   func(value int64) uint64 { return uint64(value) },
		fromBits: func(bits uint64) int64 { return int64(bits) },
	}
}

func floatSums(dtype tensor.DType) arithmetic[float64] {
	// Floats of 8 bits and less, which PyTorch cannot add, add up in float32.
	add := func(sum, value float64) float64 { return float64(float32(sum + value)) }
	switch dtype {
	case tensor.Float64:
		add = func(sum, value float64) float64 { return sum + value }
	case tensor.Float16:
		add = narrowAdd(10, 0x1p16)
	case tensor.BFloat16:
		add = narrowAdd(7, 0x1p128)
	case tensor.Bool:
		add = math.Max
	}
	return arithmetic[float64]{add: add, toBits: math.Float64bits, fromBits: math.Float64frombits}
}

// narrowAdd adds in a float type that has fraction bits after the point, and overflows at limit.
// A sum that is subnormal in that type is exact, so it needs no case of its own.
func narrowAdd(fraction int, limit float64) func(sum, value float64) float64 {
	dropped := 52 - fraction
	return func(sum, value float64) float64 {
		sum += value
		if math.IsNaN(sum) {
			return sum
		}
		bits := math.Float64bits(sum)
		bits += 1<<(dropped-1) - 1 + bits>>dropped&1 // to nearest, ties to even
		sum = math.Float64frombits(bits >> dropped << dropped)
		if math.Abs(sum) >= limit {
			return math.Copysign(math.Inf(1), sum)
		}
		return sum
	}
}
