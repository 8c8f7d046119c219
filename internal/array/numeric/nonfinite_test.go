package numeric

import (
	"math"
	"testing"

	"tensorfs/formats/tensor"
)

func TestHasNonFiniteAgreesWithTheValues(t *testing.T) {
	const length = 5
	for dtype := range exponentBits {
		block, _ := dtype.Block()
		width := int(block.Bytes)
		hasNonFinite, widen := HasNonFinite(dtype), Float64(dtype)
		value := make([]float64, 1)
		for top := range 1 << 16 { // the sign and all of the exponent
			data := make([]byte, length*width)
			element := data[top%length*width:][:width]
			element[width-2], element[width-1] = byte(top), byte(top>>8)
			widen(value, element)
			if hasNonFinite(data) != (math.IsNaN(value[0]) || math.IsInf(value[0], 0)) {
				t.Fatalf("%s %x, which is %v", dtype, element, value[0])
			}
		}
	}
	if HasNonFinite(tensor.Int16) != nil {
		t.Error("integers have a test")
	}
}
