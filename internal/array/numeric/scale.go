package numeric

import (
	"math"
	"slices"
)

// Scale turns codes into (code - zero) * scale + bias, and rounds each step to float32. Each run of codes shares
// one element of scales, zeros and biases, and the first run is shorter by skip. zeros and biases may be empty.
func Scale[S float32 | float64](codes []float32, run, skip int64, scales []S, zeros, biases []float32) {
	if len(codes) == 0 {
		return
	}
	narrow, isNarrow := any(&scales[0]).(*float32)
	if isNarrow && vector.scaleRuns != nil && vector.scaleEach != nil {
		last := (skip + int64(len(codes)) - 1) / run
		_ = scales[last] // the vector code checks no bounds
		z, b := operandOf(zeros, last, plusZeros), operandOf(biases, last, minusZeros)
		if run == 1 {
			vector.scaleEach(codes, narrow, z, b)
		} else {
			vector.scaleRuns(codes, narrow, z, b, run, run-skip)
		}
		return
	}
	zero, bias := plusZeros[0], minusZeros[0]
	for group := 0; len(codes) > 0; group++ {
		if len(zeros) > 0 {
			zero = zeros[group]
		}
		if len(biases) > 0 {
			bias = biases[group]
		}
		scale, shared := scales[group], codes[:min(run-skip, int64(len(codes)))]
		for i, code := range shared {
			shared[i] = float32(S(code-zero)*scale) + bias // the conversion forbids a fused multiply and add
		}
		codes = codes[len(shared):]
		skip = 0
	}
}

// maxRuns is the most runs that a fused kernel gets at a time.
const maxRuns = 1024

// Subtracting +0 and adding -0 change no value, not even a zero's sign. They stand in for missing factors.
var (
	plusZeros  = make([]float32, maxRuns)
	minusZeros = slices.Repeat([]float32{float32(math.Copysign(0, -1))}, maxRuns)
)

// An operand is a list of values that lie step bytes apart.
type operand struct {
	first *float32
	step  int
}

func operandOf(values []float32, last int64, neutral []float32) operand {
	if len(values) == 0 {
		return operand{&neutral[0], 0}
	}
	_ = values[last]
	return operand{&values[0], 4}
}

// A Group is the zero point and the scale that some codes share.
type Group struct{ Zero, Scale float32 }

// ScaleGathered turns each code into (code - zero) * scale, with those of its own group.
// The caller has checked that every element of groupOf lies within groups.
func ScaleGathered(codes []float32, groupOf []int32, groups []Group) {
	groupOf = groupOf[:len(codes)]
	if vector.scaleGathered != nil && len(codes) > 0 {
		vector.scaleGathered(codes, &groupOf[0], &groups[0])
		return
	}
	for i, group := range groupOf {
		codes[i] = (codes[i] - groups[group].Zero) * groups[group].Scale
	}
}

// Divide divides each element by divisor.
func Divide(values []float32, divisor float32) {
	if vector.divide != nil {
		values = values[vector.divide(values, divisor):]
	}
	for i := range values {
		values[i] /= divisor
	}
}
