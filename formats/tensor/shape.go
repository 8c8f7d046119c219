package tensor

import (
	"math"
	"slices"
	"strconv"
)

// Shape holds a tensor's dimensions in elements, outermost first.
// It is empty for a scalar.
type Shape []int64

// Elements returns the product of the dimensions.
// It reports false if one is negative or the product overflows.
func (s Shape) Elements() (int64, bool) {
	if slices.ContainsFunc(s, func(dim int64) bool { return dim < 0 }) {
		return 0, false
	}
	if slices.Contains(s, 0) {
		return 0, true
	}
	n := int64(1)
	for _, dim := range s {
		if n > math.MaxInt64/dim {
			return 0, false
		}
		n *= dim
	}
	return n, true
}

// String returns the shape as a JSON array: "[2, 3]".
func (s Shape) String() string {
	text := []byte{'['}
	for i, dim := range s {
		if i > 0 {
			text = append(text, ", "...)
		}
		text = strconv.AppendInt(text, dim, 10)
	}
	return string(append(text, ']'))
}
